#include "lower/body.h"

#include <unordered_map>

#include "ir/sharding.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

/// Lowerings compute in float32, but a device's matrix units are far faster on 16-bit factors.
ir::Builder::Products products_of(const Node& node, const Machine& machine) {
  const Call& call = *node.call;
  const DType dtype = call.operands.empty() ? DType::kF32 : call.operands[0].dtype;
  if (!machine.has_device_memory || math_type(dtype) == dtype) return {node.precision};
  return {Precision::kDefault, dtype};
}

}  // namespace

void lower_node(Scope& scope, const Node& node) {
  ir::Builder& builder = scope.builder();
  if (scope.machine().wants_locations) {
    builder.location = node.call->op->name + (node.source_line ? " at " + *node.source_line : "");
  }
  builder.products() = products_of(node, scope.machine());
  Op(scope, node).lower();
  builder.location.clear();
}

std::vector<Produced> lower_body(Scope& scope, std::span<const NodeId> nodes, int32_t instruction,
                                 std::span<const ValuePlan> values, const Grid& grid) {
  const Graph& graph = scope.graph();
  std::vector<Produced> produced;
  std::unordered_map<ValueId, ValueId> origins;
  for (const NodeId id : nodes) {
    lower_node(scope, graph.nodes[id]);
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (graph.values[value].bytes == 0) continue;
      Tensor& storage = scope.storage(value);
      if (const FormPtr& mark = graph.values[value].mark) {
        storage = ir::constrain(reinterpret(storage, mark->type), grid.align(mark->sharding));
      }
      if (values[value].materialized) storage = ir::barrier(storage);
      const auto earlier = origins.find(graph.previous(value));
      const ValueId origin = earlier == origins.end() ? graph.previous(value) : earlier->second;
      origins[value] = origin;
      if (values[value].last_use > instruction) produced.push_back({value, origin});
    }
  }
  return produced;
}

Tensor replacement(Scope& scope, const Produced& produced, const Tensor& argument) {
  Tensor result = reinterpret(scope.storage(produced.value), argument.type());
  if (!scope.requirement() || scope.graph().values[produced.origin].producer != kNone)
    return result;
  return ir::select(scope.requirement(), result, argument);
}

}  // namespace lazuli::lower
