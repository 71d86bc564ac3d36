#include "kernels/kernels.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

/// The node that widens int8 weights into the whole of this operand, each in its place.
const Node* widening_of(const Graph& graph, const Use& use, const Layout& seen) {
  if (use.value == kNone || graph.values[use.value].producer == kNone) return nullptr;
  const Node& maker = graph.nodes[graph.values[use.value].producer];
  const Call& call = *maker.call;
  if (call.op->family != "copy" || !call.has_tensor("src")) return nullptr;
  const Layout &from = call.operands.back(), &to = call.outputs[0].layout;
  const int64_t bytes = graph.values[use.value].bytes;
  const bool suits = from.dtype == DType::kI8 && !from.negative && from.sizes == to.sizes &&
                     from.strides == to.strides && to.dtype == seen.dtype &&
                     seen.dtype != DType::kI8 && to.covers(bytes) && seen.covers(bytes) &&
                     graph.uses_of(maker).back().value != kNone;
  return suits ? &maker : nullptr;
}

}  // namespace

Rewritten read_narrow_weights(const Graph& graph, Assumptions& assumptions) {
  Rewriter rewriter(graph, assumptions);
  int64_t changes = 0;
  const auto replace = [&](Node node) {
    const int64_t weights = node.call->find("mat2")->value;
    const Node* widening =
        widening_of(graph, graph.uses_of(node)[weights], node.call->operands[weights]);
    if (widening == nullptr) return false;
    Call call = *node.call;
    Operator op = *call.op;
    op.is_fused = true;
    call.op = made_up(op);
    call.prepared = nullptr;
    call.operands[weights].dtype = DType::kI8;
    call.operands[weights].item_size = 1;
    if (!kernels::prepare(call, assumptions.machine)) return false;
    std::vector<Use> uses = rewriter.uses_of(node);
    uses[weights] = graph.uses_of(*widening).back();
    node.call = std::make_shared<const Call>(std::move(call));
    rewriter.append(node, uses);
    return true;
  };
  for (const Node& node : graph.nodes) {
    const Operator& op = *node.call->op;
    const bool is_layer =
        op.overload.empty() && (op.name == "aten::mm" || op.name == "aten::addmm");
    if (is_layer && replace(node)) {
      ++changes;
    } else {
      rewriter.keep(node);
    }
  }
  Graph result = rewriter.finish();
  return {changes > 0 ? remove_dead_work(result, assumptions) : std::move(result), changes};
}

}  // namespace lazuli::plan
