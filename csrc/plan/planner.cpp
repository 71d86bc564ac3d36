#include "plan/planner.h"

#include <algorithm>
#include <set>

#include "lower/registry.h"
#include "plan/base/cost.h"
#include "plan/fusion/loop_algebra.h"
#include "plan/fusion/passes.h"
#include "plan/rules/rewrites.h"
#include "support/settings.h"

namespace lazuli::plan {
namespace {

/// XLA's CPU plugin flushes subnormal numbers and has no switch for that, so a step that it took
/// over could turn from finite to NaN. It gets floats only from a user who asks for it.
bool suits_tuned_region(const Call& call, const lower::Lowering& lowering) {
  const auto is_exact = [](const Layout& layout) {
    return is_integer(layout.dtype) || layout.dtype == DType::kBool;
  };
  const auto is_real = [](const Argument& number) {
    return number.is_number() && is_float(number.dtype);
  };
  return (lowering.traits & lower::kLibrary) == 0 && std::ranges::all_of(call.operands, is_exact) &&
         std::ranges::all_of(call.outputs, is_exact, &Output::layout) &&
         std::ranges::none_of(call.arguments, is_real);
}

/// Marks the nodes that could run in XLA, and notes those that should but cannot.
std::vector<bool> choose_for_xla(Program& program, std::span<const NodeId> nodes, Strategy strategy,
                                 const std::vector<bool>& changing) {
  const Graph& graph = *program.graph;
  std::vector<bool> for_xla(graph.nodes.size());
  if (strategy < Strategy::kTuned) return for_xla;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    const lower::Lowering* lowering = lower::find_lowering(node.call->op->family);
    if (lowering == nullptr) continue;
    if (strategy == Strategy::kTuned && !suits_tuned_region(*node.call, *lowering)) continue;
    for_xla[id] = !lower::obstacle(graph, node, changing);
    if (!for_xla[id] && strategy == Strategy::kEverything)
      program.fallbacks.push_back(node.call->op);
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

std::shared_ptr<const Graph> rewritten(const Graph& recorded, Assumptions& assumptions) {
  Graph graph = remove_dead_work(recorded, assumptions);
  for (const auto pass :
       {remove_repeated_work, pad_instead_of_filling, carry_channels_last, fold_epilogues}) {
    graph = pass(graph, assumptions);
  }
  return std::make_shared<const Graph>(std::move(graph));
}

/// Decides which nodes stay `for_xla`, which join loops, and which are single calls.
std::vector<Step> fuse(const Graph& graph, std::span<const NodeId> nodes, std::vector<bool> for_xla,
                       Assumptions& assumptions) {
  const Readers readers(graph);
  NodeLoops loops(graph.nodes.size());
  for (const NodeId id : nodes) loops[id] = loop_of(graph, graph.nodes[id], assumptions);
  for (const Step& step : partition(graph, nodes, for_xla)) {
    if (step.region == kNone || gains_from_xla(graph, readers, step, loops)) continue;
    for (const NodeId id : step.nodes) for_xla[id] = false;
  }
  return fuse_loops(graph, readers, partition(graph, nodes, for_xla), loops);
}

void prepare_steps(Program& program, Strategy strategy, Assumptions& assumptions) {
  const Graph& graph = *program.graph;
  std::vector<lower::ValuePlan> values = find_lifetimes(graph, program.steps);
  for (int32_t i = 0; i < std::ssize(program.steps); ++i) {
    Step& step = program.steps[i];
    if (step.loop) {
      find_donors(graph, step);
      step.kernel = kernels::prepare(*step.loop);
    } else if (step.region != kNone) {
      materialize(graph, step, i, values);
      step.region = static_cast<int32_t>(program.regions.size());
      program.regions.push_back(
          lower::lower_region(graph, step.nodes, i, values, assumptions.changing));
      assumptions.rely_on(program.regions.back().assumed);
    } else if (strategy != Strategy::kAten && strategy != Strategy::kEverything) {
      step.kernel = kernels::prepare(*graph.nodes[step.nodes[0]].call);
    }
  }
  if (!settings().device_memory) return;
  program.values = std::move(values);
  program.changing = assumptions.changing;
}

void estimate_times(Program& program) {
  std::set<std::string_view> distinct;
  for (Step& step : program.steps) {
    const double time = cost::step(*program.graph, step);
    program.run_time += time;
    if (step.region != kNone) {
      step.wants_threads = time > cost::kWorthXlaThreads;
    } else if (!step.kernel) {
      // The cost model knows nothing of an op that has no lowering.
      step.wants_threads =
          time > cost::kWorthAtenThreads ||
          lower::find_lowering(program.graph->nodes[step.nodes[0]].call->op->family) == nullptr;
    }
    if (step.region != kNone && distinct.insert(program.regions[step.region].stablehlo).second) {
      program.compile_time += cost::compile(step.nodes.size());
    }
  }
  program.is_short = program.run_time < cost::recording(program.graph->nodes.size());
}

}  // namespace

Program make_program(std::shared_ptr<const Graph> source, Strategy strategy,
                     const std::vector<bool>& changing) {
  const bool fuses = strategy == Strategy::kFused || strategy == Strategy::kTuned;
  // What a rewrite finds depends on where the cuts fell, and replicas must round alike.
  const bool rewrites = fuses && !source->in_lockstep();
  Assumptions assumptions{.changing = changing};
  Program program{.graph = rewrites ? rewritten(*source, assumptions) : std::move(source)};
  const Graph& graph = *program.graph;

  const std::vector<NodeId> nodes =
      hoist_effects(graph, graph.needed_for(graph.outputs, /*keep_failures=*/true));
  const std::vector<bool> for_xla = choose_for_xla(program, nodes, strategy, assumptions.changing);
  program.steps =
      fuses ? fuse(graph, nodes, for_xla, assumptions) : partition(graph, nodes, for_xla);
  prepare_steps(program, strategy, assumptions);

  std::ranges::copy_if(assumptions.relied_on, std::back_inserter(program.assumed),
                       [&](NumberId id) { return id < std::ssize(changing); });
  program.first_safe_step = first_safe_step(graph, program.steps);
  if (rewrites) program.head_start = find_head_start(program, changing.size());
  estimate_times(program);
  return program;
}

}  // namespace lazuli::plan
