// Optimizers that work on all tensors at once are made to take one after the other.

#include <algorithm>
#include <unordered_set>

#include "plan/repeats/repeats.h"

namespace lazuli::plan {
namespace {

bool shares_storages(const Graph& graph, const Node& node) {
  std::unordered_set<ValueId> seen;
  return std::ranges::any_of(graph.uses_of(node),
                             [&](const Use& use) { return !seen.insert(use.value).second; });
}

/// Appends the optimizer's work on tensor number `index` of each of its lists.
void append_update(Rewriter& writer, const Node& node, std::span<const Use> all_uses,
                   size_t index) {
  const Call& whole = *node.call;
  Call call{
      .op = whole.op, .number_count = whole.number_count, .default_float = whole.default_float};
  std::vector<Use> uses;
  std::vector<ValueId> outputs;
  const auto take = [&](Argument argument) {
    if (argument.kind != Argument::Kind::kTensor) return argument;
    const int64_t operand = std::exchange(argument.value, std::ssize(uses));
    uses.push_back(all_uses[operand]);
    call.operands.push_back(whole.operands[operand]);
    const auto output = std::ranges::find(whole.outputs, operand, &Output::operand);
    if (output != whole.outputs.end()) {
      call.outputs.push_back({output->layout, static_cast<int>(argument.value)});
      outputs.push_back(node.first_output + static_cast<ValueId>(output - whole.outputs.begin()));
    }
    return argument;
  };
  for (const Argument& argument : whole.arguments) {
    call.arguments.push_back(
        argument.items.empty()
            ? take(argument)
            : Argument{.kind = argument.kind, .items = {take(argument.items.at(index))}});
  }
  call.hash = hash_arguments(call, /*with_layouts=*/true);

  Node update = node;
  update.call = std::make_shared<const Call>(std::move(call));
  for (const ValueId output : outputs) {
    const ValueId value = writer.add_value(0);
    writer.value(value) = writer.value(output);
    writer.replace(output, value);
    if (output == outputs.front()) update.first_output = value;
  }
  writer.append(std::move(update), uses);
}

/// Each of these nodes goes as late as it can, before the first result that needs it.
void append_by_result(Rewriter& writer, const Graph& graph, std::span<const NodeId> stretch) {
  if (stretch.empty()) return;
  const NodeId first = stretch.front();
  std::vector<NodeId> results(stretch.size(), kNone);
  for (const NodeId id : stretch | std::views::reverse) {
    NodeId& result = results[id - first];
    if (result == kNone) result = id;
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      const NodeId producer = graph.values[value].producer;
      if (producer < first) return;
      NodeId& other = results[producer - first];
      other = other == kNone ? result : std::min(other, result);
    });
  }
  std::vector<NodeId> order(stretch.begin(), stretch.end());
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return results[id - first]; });
  for (const NodeId id : order) writer.keep(graph.nodes[id]);
}

}  // namespace

bool is_fused_optimizer(const Call& call) {
  return call.op->family.starts_with("_fused_") && call.find("grads") != nullptr;
}

Schedule split_optimizers(const Graph& graph, std::span<const Instruction> instructions,
                          Assumptions& assumptions) {
  ScheduleWriter writer(graph, assumptions);
  for (const Instruction& instruction : instructions) {
    for (const NodeId id : instruction.nodes) {
      const Node& node = graph.nodes[id];
      if (instruction.region == kNone || !is_fused_optimizer(*node.call) ||
          shares_storages(graph, node)) {
        writer.keep(node);
        continue;
      }
      const std::vector<Use> uses = writer.uses_of(node);
      for (size_t i = 0; i < node.call->find("grads")->items.size(); ++i)
        append_update(writer, node, uses, i);
    }
    writer.close(instruction);
  }
  return writer.finish_schedule();
}

Schedule order_by_result(const Schedule& schedule, Assumptions& assumptions) {
  const Graph& graph = schedule.graph;
  const auto is_fixed = [&](NodeId id) {
    return !is_fusible(graph.nodes[id]) && !is_fused_optimizer(*graph.nodes[id].call);
  };
  ScheduleWriter writer(graph, assumptions);
  for (const Instruction& instruction : schedule.instructions) {
    const auto end = instruction.nodes.end();
    for (auto next = instruction.nodes.begin(); next != end;) {
      const auto fixed = std::find_if(next, end, is_fixed);
      append_by_result(writer, graph, {next, fixed});
      next = fixed;
      if (next != end) writer.keep(graph.nodes[*next++]);
    }
    writer.close(instruction);
  }
  return writer.finish_schedule();
}

}  // namespace lazuli::plan
