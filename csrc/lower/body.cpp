#include "lower/body.h"

#include <unordered_map>

#include "lower/control.h"
#include "lower/op.h"
#include "lower/stacking.h"

namespace lazuli::lower {
namespace {

/// Lowerings compute in float32, but a device's matrix units are far faster on 16-bit factors.
ir::Builder::Products products_of(const Node& node, const Machine& machine) {
  const Call& call = *node.call;
  const DType dtype = call.operands.empty() ? DType::kF32 : call.operands[0].dtype;
  if (!machine.has_device_memory || math_type(dtype) == dtype) return {node.precision};
  return {Precision::kDefault, dtype};
}

/// Whether a write to less than its whole storage produces it.
bool updates_part(const Graph& graph, ValueId value) {
  const Node& node = graph.nodes[graph.values[value].producer];
  return !node.call->outputs[value - node.first_output].layout.covers(graph.values[value].bytes);
}

}  // namespace

void lower_node(Scope& scope, const Node& node) {
  ir::Builder& builder = scope.builder();
  if (scope.machine().wants_locations) {
    builder.location = node.call->op->name + (node.source_line ? " at " + *node.source_line : "");
  }
  builder.products() = products_of(node, scope.machine());
  if (node.call->control) {
    lower_control(scope, node, lower_node);
  } else if (!lower_stack_of_rows(scope, node)) {
    Op(scope, node).lower();
  }
  builder.location.clear();
}

std::vector<Produced> lower_body(Scope& scope, std::span<const NodeId> nodes, int32_t instruction,
                                 std::span<const ValuePlan> values, const Grid& grid) {
  const Graph& graph = scope.graph();
  scope.grid = grid;
  std::vector<Produced> produced;
  std::unordered_map<ValueId, ValueId> origins;
  for (const NodeId id : nodes) {
    lower_node(scope, graph.nodes[id]);
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (graph.values[value].bytes == 0) continue;
      if (!graph.nodes[id].call->control) {  // A body has seen to its own values.
        scope.apply_mark(value);
        if (values[value].materialized) scope.storage(value) = ir::barrier(scope.storage(value));
      }
      const auto earlier = origins.find(graph.previous(value));
      const ValueId origin = earlier == origins.end() ? graph.previous(value) : earlier->second;
      origins[value] = origin;
      if (values[value].last_use > instruction) produced.push_back({value, origin});
    }
  }
  return produced;
}

Tensor replacement(Scope& scope, const Produced& produced, const Tensor& argument) {
  Tensor result = scope.storage(produced.value);
  if (scope.requirement() && scope.graph().values[produced.origin].producer == kNone) {
    // Only the whole storage has the sharding that its marks ask for.
    const Tensor guarded = scope.builder().is_partitioned()
                               ? Tensor()
                               : scope.written_if_required(produced.value, produced.origin);
    if (!guarded)
      return ir::select(scope.requirement(), reinterpret(result, argument.type()), argument);
    result = guarded;
  }
  // XLA's CPU compiler updates a slice in place only if no reshape is fused with that.
  if (result.shape() != argument.shape() && updates_part(scope.graph(), produced.value))
    result = ir::stored(result);
  return reinterpret(result, argument.type());
}

}  // namespace lazuli::lower
