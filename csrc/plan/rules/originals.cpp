// Rules that have a kernel read a tensor itself, where the program gives it a larger copy.

#include <algorithm>

#include "kernels/kernels.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

struct Original {
  Use use;
  Layout layout;
  const Layout* copy;
};

/// What the node's operand is a copy of, if it is the whole of one.
std::optional<Original> original_of(const Graph& graph, const Node& node, int64_t operand) {
  const ValueId value = graph.uses_of(node)[operand].value;
  if (value == kNone || graph.values[value].producer == kNone) return std::nullopt;
  const Node& maker = graph.nodes[graph.values[value].producer];
  const Call& call = *maker.call;
  const bool copies =
      call.op->family == "clone" || (call.op->family == "copy" && call.has_tensor("src"));
  if (!copies) return std::nullopt;
  const Original original{graph.uses_of(maker).back(), call.operands.back(),
                          &call.outputs[0].layout};
  const int64_t bytes = graph.values[value].bytes;
  const bool is_whole = original.copy->covers(bytes) && node.call->operands[operand].covers(bytes);
  return is_whole && original.use.value != kNone && original.layout.sizes == original.copy->sizes
             ? std::optional(original)
             : std::nullopt;
}

/// `choose(original, layout of the operand)` gives the layout in which the original can stand for
/// an operand. A node changes only if all of its `names` do, and a kernel takes the result.
template <class Choose>
Rewritten replace_operands(const Graph& graph, Assumptions& assumptions,
                           std::initializer_list<std::string_view> ops,
                           std::initializer_list<std::string_view> names, Choose choose) {
  Rewriter rewriter(graph, assumptions);
  int64_t changes = 0;
  const auto replace = [&](Node node) {
    std::vector<std::pair<int64_t, Original>> chosen;
    for (const std::string_view name : names) {
      const int64_t operand = node.call->find(name)->value;
      const std::optional<Original> original = original_of(graph, node, operand);
      const std::optional<Layout> layout =
          original ? choose(*original, node.call->operands[operand]) : std::nullopt;
      if (!layout) return false;
      chosen.emplace_back(operand, Original{original->use, *layout});
    }
    Call call = *node.call;
    call.prepared = nullptr;
    std::vector<Use> uses = rewriter.uses_of(node);
    for (const auto& [operand, original] : chosen) {
      if (original.layout.dtype != call.operands[operand].dtype) {
        Operator op = *call.op;
        op.is_fused = true;
        call.op = made_up(op);
      }
      call.operands[operand] = original.layout;
      uses[operand] = original.use;
    }
    if (!kernels::prepare(call, assumptions.machine)) return false;
    node.call = std::make_shared<const Call>(std::move(call));
    rewriter.append(node, uses);
    return true;
  };
  for (const Node& node : graph.nodes) {
    const Operator& op = *node.call->op;
    const bool suits = op.overload.empty() && std::ranges::count(ops, op.name) > 0;
    suits&& replace(node) ? void(++changes) : rewriter.keep(node);
  }
  Graph result = rewriter.finish();
  return {changes > 0 ? remove_dead_work(result, assumptions) : std::move(result), changes};
}

}  // namespace

Rewritten read_narrow_weights(const Graph& graph, Assumptions& assumptions) {
  const auto choose = [](const Original& original, Layout seen) -> std::optional<Layout> {
    if (original.layout.dtype != DType::kI8 || original.copy->dtype != seen.dtype ||
        original.layout.strides != original.copy->strides || original.layout.negative) {
      return std::nullopt;
    }
    seen.dtype = DType::kI8;
    seen.item_size = 1;
    return seen;
  };
  return replace_operands(graph, assumptions, {"aten::mm", "aten::addmm"}, {"mat2"}, choose);
}

Rewritten read_shared_heads(const Graph& graph, Assumptions& assumptions) {
  // The copy is of [batch, heads, repeats, keys, width], and is seen with the heads all in one.
  const auto choose = [&](const Original& original, const Layout& seen) -> std::optional<Layout> {
    Layout heads = original.layout;
    // Where sizes vary, a rewritten node would cost each step its head start.
    const bool is_cache = graph.previous(original.use.value) != kNone;
    if (!is_cache || heads.rank() != 5 || heads.strides[2] != 0 || heads.dtype != seen.dtype ||
        !original.copy->is_contiguous() || !seen.is_contiguous() ||
        seen.sizes !=
            Shape{heads.size(0), heads.size(1) * heads.size(2), heads.size(3), heads.size(4)}) {
      return std::nullopt;
    }
    heads.sizes.erase(heads.sizes.begin() + 2);
    heads.strides.erase(heads.strides.begin() + 2);
    return heads;
  };
  return replace_operands(graph, assumptions, {"aten::_scaled_dot_product_flash_attention_for_cpu"},
                          {"key", "value"}, choose);
}

}  // namespace lazuli::plan
