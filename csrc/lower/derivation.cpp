#include "lower/derivation.h"

#include <algorithm>
#include <unordered_map>

#include "ir/elementwise.h"
#include "lower/op.h"
#include "lower/scope.h"
#include "lower/translation.h"

namespace lazuli::lower {
namespace {

/// Has a lowering take each operand and number from an op that names it.
class FormulaScope : public Scope {
 public:
  FormulaScope(const Graph& graph, const Node& node, const Target& target)
      : Scope(graph, target, 0), node_(node), results_(node.call->outputs.size()) {
    builder().is_for_loop = true;
  }

  ir::Function finish() { return builder().finish(results_); }

  Tensor read(const Use& use, const Layout& layout) override {
    const Type type{layout.dtype, layout.sizes};
    if (use.value == kNone || !use.reads) return ir::full(builder(), type, 0);
    const int64_t index = &use - graph().uses_of(node_).data();
    return builder().emit("loop.operand", {}, {type}, {{"index", index}})[0];
  }
  Tensor number(NumberId id) override {
    return builder().emit("loop.number", {}, {{DType::kI64, {}}}, {{"id", id}})[0];
  }
  void define(ValueId value, const Layout& /*layout*/, const Tensor& x) override {
    results_[value - node_.first_output] = x;
  }
  void write(ValueId value, const Use& /*target*/, const Layout& layout, const Tensor& x) override {
    define(value, layout, x);
  }

 private:
  const Node& node_;
  Tensors results_;
};

std::shared_ptr<const Formula> derive(const Graph& graph, const Node& node, const Target& target) {
  try {
    FormulaScope scope(graph, node, target);
    Op(scope, node).lower();
    auto formula = std::make_shared<const Formula>(translate(scope.finish(), node, scope));
    // Such a number is no part of the key, and each of its values would need a plan.
    const auto is_changing = [&](NumberId id) { return scope.is_changing(id); };
    return std::ranges::any_of(scope.assumed_numbers(), is_changing) ? nullptr : formula;
  } catch (const Unsupported&) {
    return nullptr;
  } catch (const std::logic_error&) {
    return nullptr;
  }
}

/// All that a lowering can see. A pointwise one asks of a size only whether it is 1.
Hash formula_key(const Graph& graph, const Node& node, const Target& target, bool is_pointwise) {
  const Call& call = *node.call;
  Hash key = hash_arguments(call, /*with_layouts=*/false);
  const auto add_type = [&](const Layout& layout) {
    key.add(layout.sizes.size() << 8 | static_cast<uint8_t>(layout.dtype));
    for (const int64_t size : layout.sizes) key.add(is_pointwise && size != 1 ? 0 : size);
  };
  std::ranges::for_each(call.operands, add_type);
  std::ranges::for_each(call.outputs, add_type, &Output::layout);
  for (const Use& use : graph.uses_of(node)) key.add(use.value != kNone && use.reads ? 1 : 0);
  for (NumberId id = node.first_number; id < node.first_number + call.number_count; ++id) {
    key.add(target.changing[id] ? 1 : 0);
    if (!target.changing[id]) key.add(graph.numbers[id]);
  }
  return key;
}

}  // namespace

std::shared_ptr<const Formula> formula_of(const Graph& graph, const Node& node,
                                          const Target& target) {
  constexpr size_t kMostRemembered = 4096;
  const Call& call = *node.call;
  const Definition& definition = definition_of(*call.op);
  const auto is_plain = [](const Layout& layout) {
    return term_type(layout.dtype) && !layout.negative && layout.numel() > 0;
  };
  const auto is_result = [&](const Output& output) {
    return is_plain(output.layout) && output.layout.sizes == call.outputs[0].layout.sizes;
  };
  if (definition.lowering == nullptr || call.op->is_fused || node.may_fail ||
      (definition.is(kLibrary) && !definition.is(kSums | kReduces)) || call.outputs.empty() ||
      !std::ranges::all_of(call.operands, is_plain) ||
      !std::ranges::all_of(call.outputs, is_result)) {
    return nullptr;
  }
  thread_local std::unordered_map<Hash, std::shared_ptr<const Formula>, Hash::Hasher> known;
  if (known.size() == kMostRemembered) known.clear();
  const bool is_pointwise = call.op->is_pointwise || definition.is(kPointwise);
  const auto [found, is_new] = known.try_emplace(formula_key(graph, node, target, is_pointwise));
  if (is_new) found->second = derive(graph, node, target);
  return found->second;
}

}  // namespace lazuli::lower
