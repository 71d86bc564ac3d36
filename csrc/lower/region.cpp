#include "lower/region.h"

#include <algorithm>
#include <unordered_map>

#include "ir/printer.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

int64_t number_capacity(const Node& node) {
  return node.call->number_count + std::ssize(node.call->operands);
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
  Signature(Scope& scope, Region& region, int32_t instruction, std::span<const ValuePlan> values)
      : scope_(scope), region_(region) {
    for (const auto& [value, argument] : scope.inputs()) {
      if (values[value].last_use == instruction) donors_[value] = slots_.size();
      region.parameters.push_back({.input = value, .type = argument.type()});
      slots_.push_back({.argument = argument});
    }
  }

  void add_output(const Produced& produced) {
    const auto donor = donors_.extract(produced.origin);
    if (donor.empty()) {
      const Tensor result = scope_.storage(produced.value);
      region_.parameters.push_back({.output = produced.value, .type = result.type()});
      return add_slot(result);
    }
    region_.parameters[donor.mapped()].output = produced.value;
    Slot& slot = slots_[donor.mapped()];
    slot.result = replacement(scope_, produced, slot.argument);
  }

  std::string finish() {
    region_.has_checks = static_cast<bool>(scope_.requirement());
    if (region_.has_checks) add_slot(scope_.requirement());
    Tensors results;
    for (const auto& [argument, result] : slots_) {
      if (!result) continue;
      scope_.builder().alias(argument, results.size());
      results.push_back(result);
    }
    return ir::to_stablehlo(scope_.builder().finish(results));
  }

 private:
  struct Slot {
    Tensor argument;
    Tensor result;
  };

  void add_slot(const Tensor& result) {
    slots_.push_back({scope_.builder().argument(result.type()), result});
  }

  Scope& scope_;
  Region& region_;
  std::unordered_map<ValueId, size_t> donors_;
  std::vector<Slot> slots_;
};

}  // namespace

Region lower_region(const Graph& graph, std::span<const NodeId> nodes, int32_t instruction,
                    std::span<const ValuePlan> values, const Target& target) {
  int64_t capacity = 1;
  for (const NodeId id : nodes) capacity += number_capacity(graph.nodes[id]);
  Scope scope(graph, target, capacity);
  const std::vector<Produced> outputs = lower_body(scope, nodes, instruction, values);

  Region region{.numbers_type = {DType::kI64, {capacity}},
                .numbers = scope.passed_numbers(),
                .assumed = scope.assumed_numbers()};
  Signature signature(scope, region, instruction, values);
  for (const Produced& output : outputs) signature.add_output(output);
  region.stablehlo = signature.finish();
  return region;
}

std::optional<std::string> obstacle(const Graph& graph, const Node& node, const Target& target) {
  if (!has_lowering(*node.call->op)) return "it has no lowering";
  if (!has_plain_tensors(graph, node)) return "XLA is not used for its dtype";
  const auto is_empty = [](const Output& output) { return output.layout.numel() == 0; };
  if (std::ranges::all_of(node.call->outputs, is_empty)) return "its results are empty";
  try {
    Scope scratch(graph, target, number_capacity(node));
    lower_node(scratch, node);
    return std::nullopt;
  } catch (const Unsupported& refusal) {
    return refusal.what();
  } catch (const std::logic_error& misuse) {
    return misuse.what();
  }
}

}  // namespace lazuli::lower
