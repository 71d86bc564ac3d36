#include "plan/planner.h"

#include <algorithm>
#include <set>

#include "lower/registry.h"
#include "plan/cost.h"
#include "plan/passes.h"

namespace lazuli::plan {
namespace {

/// A sum of a few terms, as in the gradient of a broadcast, is no reason to end a region.
bool is_fusible(const Call& call, const lower::Lowering& lowering) {
  constexpr int64_t kFewTerms = 8;
  return (lowering.traits & lower::kLibrary) == 0 ||
         (call.op->family == "sum" &&
          call.operands[0].numel() <= kFewTerms * call.outputs[0].layout.numel());
}

/// Marks the nodes that should run in XLA, and notes those that should but cannot.
std::vector<bool> choose_for_xla(Program& program, std::span<const NodeId> nodes, Strategy strategy,
                                 const std::vector<bool>& changing) {
  const Graph& graph = *program.graph;
  std::vector<bool> for_xla(graph.nodes.size());
  if (strategy == Strategy::kNothing) return for_xla;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    const lower::Lowering* lowering = lower::find_lowering(node.call->op->family);
    if (lowering == nullptr) continue;
    if (strategy != Strategy::kEverything && !is_fusible(*node.call, *lowering)) continue;
    for_xla[id] = !lower::obstacle(graph, node, changing);
    if (!for_xla[id]) program.fallbacks.push_back(node.call->op);
  }
  return for_xla;
}

/// A region guards the inputs against its own checks; an ATen call may fail halfway through.
size_t first_safe_step(const Graph& graph, const std::vector<Step>& steps) {
  for (size_t i = steps.size(); i-- > 0;) {
    const auto may_fail = [&](NodeId id) { return graph.nodes[id].may_fail; };
    if (std::ranges::any_of(steps[i].nodes, may_fail)) return steps[i].region == kNone ? i + 1 : i;
  }
  return 0;
}

void estimate_times(Program& program) {
  std::set<std::string_view> distinct;
  for (Step& step : program.steps) {
    double time = 0;
    for (const NodeId id : step.nodes) time += cost::aten_call(program.graph->nodes[id]);
    program.run_time += time;
    const bool is_alone =
        !step.is_concurrent && (&step == &program.steps.back() || !(&step + 1)->is_concurrent);
    step.uses_xla_threads = is_alone && time > cost::kWorthXlaThreads;
    if (step.region != kNone && distinct.insert(program.regions[step.region].stablehlo).second) {
      program.compile_time += cost::compile(step.nodes.size());
    }
  }
  program.is_short = program.run_time < 3 * cost::recording(program.graph->nodes.size());
}

}  // namespace

Program make_program(std::shared_ptr<const Graph> source, Strategy strategy,
                     const std::vector<bool>& changing) {
  Program program{.graph = std::move(source)};
  const Graph& graph = *program.graph;
  std::vector<Step>& steps = program.steps;

  const std::vector<NodeId> nodes =
      hoist_effects(graph, graph.needed_for(graph.outputs, /*keep_failures=*/true));
  steps = partition(graph, nodes, choose_for_xla(program, nodes, strategy, changing));
  if (strategy == Strategy::kProfitable || strategy == Strategy::kBest) {
    steps = dissolve_unprofitable(graph, std::move(steps), strategy == Strategy::kBest);
    steps = split_independent(graph, std::move(steps));
  }
  std::vector<lower::ValuePlan> values = find_lifetimes(graph, steps);
  for (int32_t i = 0; i < std::ssize(steps); ++i) {
    if (steps[i].region == kNone) continue;
    materialize(graph, steps[i], i, values);
    steps[i].region = static_cast<int32_t>(program.regions.size());
    program.regions.push_back(lower::lower_region(graph, steps[i].nodes, i, values, changing));
    std::ranges::copy(program.regions.back().assumed, std::back_inserter(program.assumed));
  }
  program.first_safe_step = first_safe_step(graph, steps);
  estimate_times(program);
  return program;
}

}  // namespace lazuli::plan
