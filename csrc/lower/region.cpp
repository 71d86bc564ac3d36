#include "lower/region.h"

#include <algorithm>
#include <unordered_map>

#include "lower/op.h"
#include "lower/scope.h"

namespace lazuli::lower {
namespace {

int64_t number_capacity(const Node& node) {
  return node.call->number_count + std::ssize(node.call->operands);
}

void lower_node(Scope& scope, const Node& node) {
  Op(scope, node).lower(*find_lowering(node.call->op->family));
}

bool is_plain(const Layout& layout, int64_t storage_bytes) {
  return is_lowerable(layout.dtype) && !layout.conjugate && !layout.negative &&
         storage_bytes % layout.item_size == 0;
}

bool has_plain_tensors(const Graph& graph, const Node& node) {
  const Call& call = *node.call;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const ValueId value = graph.uses_of(node)[i].value;
    if (!is_plain(call.operands[i], value == kNone ? 0 : graph.values[value].bytes)) return false;
  }
  return std::ranges::all_of(Graph::outputs_of(node), [&](ValueId value) {
    return is_plain(call.outputs[value - node.first_output].layout, graph.values[value].bytes);
  });
}

/// Builds the function's results, and gives each the memory of the input that it replaces, if
/// nothing reads that input later.
class Signature {
 public:
  Signature(Scope& scope, Region& region, int32_t step, std::span<const ValuePlan> values)
      : scope_(scope), region_(region) {
    for (const auto& [value, argument] : scope.inputs()) {
      if (values[value].last_step == step) donors_[value] = region.parameters.size();
      region.parameters.push_back({.input = value, .type = argument.type()});
    }
  }

  /// `origin` is the value that the storage had when the region began.
  void add_output(ValueId value, ValueId origin) {
    Tensor result = scope_.storage(value);
    const auto donor = donors_.find(origin);
    if (donor == donors_.end()) {
      region_.parameters.push_back({.output = value, .type = result.type()});
      return add(result, scope_.builder().argument(result.type()));
    }
    const Tensor& argument = scope_.inputs()[donor->second].argument;
    region_.parameters[donor->second].output = value;
    donors_.erase(donor);
    result = reinterpret(result, argument.type());
    if (scope_.requirement() && scope_.graph().values[origin].producer == kNone) {
      result = hlo::select(scope_.requirement(), result, argument);
    }
    add(result, argument);
  }

  std::string finish() {
    if (const Tensor& passed = scope_.requirement()) {
      region_.has_checks = true;
      add(passed, scope_.builder().argument(passed.type()));
    }
    return scope_.builder().finish(results_);
  }

 private:
  void add(const Tensor& result, const Tensor& argument) {
    scope_.builder().alias(argument, results_.size());
    results_.push_back(result);
  }

  Scope& scope_;
  Region& region_;
  std::unordered_map<ValueId, size_t> donors_;
  Tensors results_;
};

}  // namespace

Region lower_region(const Graph& graph, std::span<const NodeId> nodes, int32_t step,
                    std::span<const ValuePlan> values, const std::vector<bool>& changing) {
  int64_t capacity = 1;
  for (const NodeId id : nodes) capacity += number_capacity(graph.nodes[id]);
  Scope scope(graph, changing, capacity);

  std::vector<ValueId> outputs;
  std::unordered_map<ValueId, ValueId> origins;
  for (const NodeId id : nodes) {
    lower_node(scope, graph.nodes[id]);
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (graph.values[value].bytes == 0) continue;
      if (values[value].materialized) scope.storage(value) = hlo::barrier(scope.storage(value));
      if (values[value].last_step > step) outputs.push_back(value);
      const auto earlier = origins.find(graph.previous(value));
      origins[value] = earlier == origins.end() ? graph.previous(value) : earlier->second;
    }
  }

  Region region{.numbers_type = {DType::kI64, {capacity}},
                .numbers = scope.passed_numbers(),
                .assumed = scope.assumed_numbers()};
  Signature signature(scope, region, step, values);
  for (const ValueId value : outputs) signature.add_output(value, origins[value]);
  region.stablehlo = signature.finish();
  return region;
}

std::optional<std::string> obstacle(const Graph& graph, const Node& node,
                                    const std::vector<bool>& changing) {
  if (find_lowering(node.call->op->family) == nullptr) return "it has no lowering";
  if (!has_plain_tensors(graph, node)) return "XLA is not used for its dtype";
  const auto is_empty = [](const Output& output) { return output.layout.numel() == 0; };
  if (std::ranges::all_of(node.call->outputs, is_empty)) return "its results are empty";
  try {
    Scope scratch(graph, changing, number_capacity(node));
    lower_node(scratch, node);
    return std::nullopt;
  } catch (const Unsupported& refusal) {
    return refusal.what();
  } catch (const std::logic_error& misuse) {
    return misuse.what();
  }
}

}  // namespace lazuli::lower
