#include "plan/planner.h"

#include <algorithm>
#include <set>

#include "graph/control.h"
#include "lower/registry.h"
#include "lower/rolling.h"
#include "plan/base/cost.h"
#include "plan/fusion/loop_algebra.h"
#include "plan/fusion/passes.h"
#include "plan/repeats/repeats.h"
#include "plan/rules/table.h"
#include "plan/sizing/head_start.h"
#include "plan/sizing/memory.h"
#include "plan/sizing/plan.h"
#include "plan/sizing/preparation.h"
#include "plan/sizing/roles.h"
#include "support/error.h"

namespace lazuli::plan {
namespace {

/// XLA's CPU plugin flushes subnormal numbers and has no switch for that, so a step that it took
/// over could turn from finite to NaN. It gets floats only from a user who asks for it.
bool suits_tuned_region(const Call& call) {
  const auto is_exact = [](const Layout& layout) {
    return is_integer(layout.dtype) || layout.dtype == DType::kBool;
  };
  const auto is_real = [](const Argument& number) {
    return number.is_number() && is_float(number.dtype);
  };
  return !lower::definition_of(*call.op).is(lower::kLibrary) &&
         std::ranges::all_of(call.operands, is_exact) &&
         std::ranges::all_of(call.outputs, is_exact, &Output::layout) &&
         std::ranges::none_of(call.arguments, is_real);
}

/// Marks the nodes that could run in XLA, and notes those that should but cannot.
std::vector<bool> choose_for_xla(Program& program, std::span<const NodeId> nodes, Strategy strategy,
                                 const Assumptions& assumptions) {
  const Graph& graph = *program.graph;
  std::vector<bool> for_xla(graph.nodes.size());
  const bool is_disabled = strategy == Strategy::kTuned && !assumptions.allows("regions");
  if (strategy < Strategy::kTuned || is_disabled) return for_xla;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    if (node.call->control ? strategy == Strategy::kTuned : !lower::has_lowering(*node.call->op))
      continue;
    if (strategy == Strategy::kTuned && !suits_tuned_region(*node.call)) continue;
    for_xla[id] = !lower::obstacle(graph, node, assumptions);
    if (!for_xla[id] && strategy == Strategy::kEverything)
      program.fallbacks.push_back(node.call->op);
  }
  return for_xla;
}

/// A region guards the inputs against its own checks; an ATen call may fail halfway through.
size_t first_safe(const Graph& graph, const std::vector<Instruction>& instructions) {
  for (size_t i = instructions.size(); i-- > 0;) {
    const auto may_fail = [&](NodeId id) { return graph.nodes[id].may_fail; };
    if (std::ranges::any_of(instructions[i].nodes, may_fail))
      return instructions[i].region == kNone ? i + 1 : i;
  }
  return 0;
}

/// Decides which nodes stay `for_xla`, which join loops, and which are single calls.
std::vector<Instruction> fuse(const Graph& graph, std::span<const NodeId> nodes,
                              std::vector<bool> for_xla, Assumptions& assumptions) {
  const Readers readers(graph);
  NodeLoops loops(graph.nodes.size());
  for (const NodeId id : nodes) {
    if (assumptions.allows("loops")) loops[id] = loop_of(graph, graph.nodes[id], assumptions);
  }
  for (const Instruction& instruction : partition(graph, nodes, for_xla)) {
    if (instruction.region == kNone ||
        gains_from_xla(graph, readers, instruction, loops, assumptions.machine))
      continue;
    for (const NodeId id : instruction.nodes) for_xla[id] = false;
  }
  std::vector<Instruction> instructions =
      fuse_loops(graph, readers, partition(graph, nodes, for_xla), loops);
  for (Instruction& each : instructions)
    each.role = role_of(each, graph, readers, assumptions.machine);
  return instructions;
}

/// Plans the bodies of a loop or a branch that runs on the host, each once for all iterations.
void plan_bodies(Instruction& instruction, const Graph& graph, Assumptions& assumptions) {
  const Node& node = graph.nodes[instruction.nodes[0]];
  const Control& control = *node.call->control;
  // Nothing tells how long a `while_loop` will take.
  instruction.run_time = control.kind == Control::Kind::kWhile ? cost::kHandover : 0;
  instruction.wants_threads = false;
  for (const Control::Body& body : control.bodies) {
    const auto source = std::make_shared<const Graph>(body.graph);
    const std::vector<bool> changing = changing_in(graph, node, body, assumptions.changing);
    Program program = make_program(source, Strategy::kFused, changing, assumptions.machine);
    const auto is_unsteady = [&](NumberId id) { return changing[id]; };
    if (std::ranges::any_of(program.assumed, is_unsteady))
      program = make_program(source, Strategy::kKernels, changing, assumptions.machine);
    for (const NumberId id : program.assumed) assumptions.rely_on(outer_numbers(node, body, id));
    instruction.run_time += program.run_time * static_cast<double>(control.count);
    instruction.bodies.push_back(std::make_shared<const Program>(std::move(program)));
  }
}

void prepare_instructions(Program& program, std::vector<Instruction> instructions,
                          Strategy strategy, Assumptions& assumptions) {
  const Graph& graph = *program.graph;
  const Machine& machine = assumptions.machine;
  std::vector<lower::ValuePlan> values = find_lifetimes(graph, instructions);
  for (int32_t i = 0; i < std::ssize(instructions); ++i) {
    Instruction& instruction = instructions[i];
    if (instruction.region != kNone) {
      if (machine.platform == Platform::kCpu || graph.in_lockstep())
        materialize(graph, instruction, i, values);
      instruction.region = static_cast<int32_t>(program.regions.size());
      program.regions.push_back(
          lower::lower_region(graph, instruction.nodes, i, values, assumptions));
      assumptions.rely_on(program.regions.back().assumed);
    }
    prepare(instruction, i > 0 ? program.instructions.back().get() : nullptr, graph, machine,
            strategy != Strategy::kAten && strategy != Strategy::kEverything);
    if (graph.nodes[instruction.nodes[0]].call->control && instruction.region == kNone &&
        strategy != Strategy::kAten && !machine.has_device_memory) {
      plan_bodies(instruction, graph, assumptions);
    }
    program.run_time += instruction.run_time;
    program.instructions.push_back(std::make_shared<const Instruction>(std::move(instruction)));
  }
  if (!machine.has_device_memory) return;
  program.values = std::move(values);
  program.target = {machine, assumptions.changing};
}

double compile_time(const Program& program) {
  std::set<std::string_view> distinct;
  double time = 0;
  for (const Instruction& instruction : pointees(program.instructions)) {
    if (instruction.region != kNone &&
        distinct.insert(program.regions[instruction.region].stablehlo).second) {
      time += cost::compile(instruction.nodes.size());
    }
  }
  return time;
}

std::shared_ptr<const Graph> with_loops_rolled(std::shared_ptr<const Graph> graph,
                                               Strategy strategy, const Assumptions& assumptions) {
  if (strategy < Strategy::kFused || graph->in_lockstep() || !assumptions.allows("rolling"))
    return graph;
  std::optional<Graph> rolled =
      lower::roll(*graph, strategy == Strategy::kEverything ? &assumptions : nullptr);
  return rolled ? std::make_shared<const Graph>(std::move(*rolled)) : std::move(graph);
}

Program program_for(std::shared_ptr<const Graph> source, Strategy strategy,
                    Assumptions& assumptions) {
  source = with_loops_rolled(std::move(source), strategy, assumptions);
  const bool fuses = strategy == Strategy::kFused || strategy == Strategy::kTuned;
  // What a rewrite finds depends on where the cuts fell, and replicas must round alike.
  const bool rewrites = fuses && !source->in_lockstep();
  const size_t recorded_numbers = source->numbers.size();
  Program program{.graph = rewrites ? std::make_shared<const Graph>(rewrite(*source, assumptions))
                                    : std::move(source)};
  const Graph& graph = *program.graph;
  const std::vector<NodeId> nodes =
      hoist_effects(graph, graph.needed_for(graph.outputs, /*keep_failures=*/true));
  const std::vector<bool> for_xla = choose_for_xla(program, nodes, strategy, assumptions);
  std::vector<Instruction> instructions =
      fuses ? fuse(graph, nodes, for_xla, assumptions) : partition(graph, nodes, for_xla);
  if (strategy == Strategy::kEverything && assumptions.machine.has_device_memory) {
    if (std::optional<Schedule> cut = cut_at_repeats(graph, instructions, assumptions)) {
      program.graph = std::make_shared<const Graph>(std::move(cut->graph));
      instructions = std::move(cut->instructions);
      program.has_pieces = true;
    }
  }
  program.first_safe = first_safe(*program.graph, instructions);
  prepare_instructions(program, std::move(instructions), strategy, assumptions);
  program.assume(assumptions.relied_on, recorded_numbers);
  if (rewrites) program.head_start = find_head_start(program, recorded_numbers);
  program.compile_time = compile_time(program);
  return program;
}

}  // namespace

Program make_program(std::shared_ptr<const Graph> graph, Strategy strategy,
                     const std::vector<bool>& changing, const Machine& machine) {
  Assumptions assumptions{{machine, changing}};
  return program_for(std::move(graph), strategy, assumptions);
}

Plan make_plan(const std::shared_ptr<const Graph>& graph, const std::vector<bool>& changing,
               const Machine& machine) {
  Assumptions assumptions{{machine, changing}};
  Program program = program_for(graph, Strategy::kFused, assumptions);
  return {graph, std::move(program), assumptions};
}

void check_disabled(const Machine& machine) {
  std::vector<std::string_view> names = rule_names();
  names.insert(names.end(),
               {"loops", "epilogues", "regions", "kernels", "winograd", "packing", "growing_caches",
                "shared_heads", "library_products", "cudnn", "repeats", "rolling", "offloading"});
  std::string valid;
  for (const std::string_view name : names) valid += concat(valid.empty() ? "" : ", ", name);
  for (const std::string& name : machine.disabled) {
    if (std::ranges::count(names, name) > 0) continue;
    fail("Unknown name ", name, " in LAZULI_DISABLE. Use any of: ", valid, ".");
  }
}

}  // namespace lazuli::plan
