#include "lower/region.h"

#include <algorithm>
#include <unordered_map>

#include "graph/control.h"
#include "ir/printer.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

int64_t number_capacity(const Node& node) {
  return node.call->number_count + std::ssize(node.call->operands);
}

bool takes_tensors(const Graph& graph, const Node& node) {
  const Call& call = *node.call;
  const auto takes = [&](const Layout& layout, ValueId value) {
    const bool is_known =
        is_real(layout.dtype) || (is_complex(layout.dtype) && definition_of(*call.op).is(kComplex));
    return is_known && (value == kNone || graph.values[value].bytes % layout.item_size == 0);
  };
  for (size_t i = 0; i < call.operands.size(); ++i) {
    if (!takes(call.operands[i], graph.uses_of(node)[i].value)) return false;
  }
  return std::ranges::all_of(Graph::outputs_of(node), [&](ValueId value) {
    return takes(call.outputs[value - node.first_output].layout, value);
  });
}

/// One that shows without an attempt to lower the node.
std::optional<std::string> plain_obstacle(const Graph& graph, const Node& node) {
  const Control* control = node.call->control.get();
  if (control == nullptr && !has_lowering(*node.call->op)) return "it has no lowering";
  if (!takes_tensors(graph, node)) return "XLA is not used for its dtype";
  const auto is_empty = [](const Output& output) { return output.layout.numel() == 0; };
  if (std::ranges::all_of(node.call->outputs, is_empty)) return "its results are empty";
  if (control == nullptr) return std::nullopt;
  for (const Control::Body& body : control->bodies) {
    for (const NodeId id : body.graph.needed_for(body.graph.outputs, /*keep_failures=*/true)) {
      const Node& inner = body.graph.nodes[id];
      if (const auto why = plain_obstacle(body.graph, inner))
        return "it holds " + inner.call->op->name + ", and " + *why;
    }
  }
  return std::nullopt;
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
  if (auto why = plain_obstacle(graph, node)) return why;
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
