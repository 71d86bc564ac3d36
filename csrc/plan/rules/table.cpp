// Every rewrite of a graph. Each has a name, by which `LAZULI_DISABLE` turns it off and the counter
// `rule::<name>` tells how often it applied.

#include "plan/rules/table.h"

#include <cmath>

#include "plan/rules/fold.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

/// `mm(a, b) + c`, where `c` has the product's shape or is one row.
bool fold_addition(Fold& fold) {
  const Call& add = *fold.next->call;
  if (!fold.next_is("add") || add.op->overload != "Tensor" || add.operands.size() != 2 ||
      fold.known("alpha") != 1) {
    return false;
  }
  const Layout product = fold.call.outputs[0].layout;
  const Layout& sum = add.operands[fold.operand];
  const Layout& other = add.operands[1 - fold.operand];
  const bool is_row = sum.is_contiguous() && !sum.sizes.empty() &&
                      sum.sizes.back() == product.sizes[1] &&
                      other.sizes == Shape{product.sizes[1]};
  fold.add_operand("addend", 1 - fold.operand, other == sum ? product : other);
  return (other == sum || is_row) && other.dtype == DType::kF32;
}

/// A batch norm with fixed statistics, after a convolution.
bool fold_batch_norm(Fold& fold) {
  const Call& norm = *fold.next->call;
  if (!fold.next_is("native_batch_norm") || fold.operand != 0 ||
      norm.find("training")->value != 0 || norm.operands[0] != fold.call.outputs[0].layout) {
    return false;
  }
  for (const auto& [theirs, ours] : {std::pair{"weight", "norm_weight"},
                                     {"bias", "norm_bias"},
                                     {"running_mean", "running_mean"},
                                     {"running_var", "running_var"}}) {
    if (norm.has_tensor(theirs))
      fold.add_operand(ours, norm.find(theirs)->value, norm.operand(theirs));
  }
  fold.add_number("eps", *norm.find("eps"));
  return norm.has_tensor("running_mean") && norm.has_tensor("running_var");
}

/// A ReLU or a `hardtanh`.
bool fold_clamp(Fold& fold) {
  if (fold.next_is("relu")) {
    fold.add_constant("low", 0);
    return true;
  }
  if (!fold.next_is("hardtanh")) return false;
  const std::optional<double> low = fold.known("min_val"), high = fold.known("max_val");
  if (!low || !high || !std::islessequal(*low, *high)) return false;
  fold.add_constant("low", *low);
  fold.add_constant("high", *high);
  return true;
}

/// The gradient of a log-softmax along rows, after that of the loss which read it.
bool fold_cross_entropy(Fold& fold) {
  const Call& next = *fold.next->call;
  const Layout& logs = fold.call.operands[1];
  if (!fold.next_is("_log_softmax_backward_data") || fold.operand != 0 || logs.rank() != 2 ||
      next.find("dim")->value % 2 == 0 || next.operands[0] != logs || next.operands[1] != logs ||
      fold.rewriter->uses_of(*fold.next)[1].value != fold.uses[1].value ||
      !logs.covers(fold.graph->values[fold.graph->uses_of(*fold.next)[1].value].bytes)) {
    return false;
  }
  fold.rename("lazuli::cross_entropy_backward");
  return true;
}

/// A rule that follows values through the whole graph.
struct GraphRule {
  std::string_view name;
  Rewritten (*apply)(const Graph&, Assumptions&);
};

const std::vector<GraphRule> kGraphRules{
    {"repeated_work", remove_repeated_work},
    {"padding", pad_instead_of_filling},
    {"narrow_weights", read_narrow_weights},
    {"channels_last", carry_channels_last},
};

const std::vector<FoldRule> kFoldRules{
    {"fold_addition", {"aten::mm"}, fold_addition},
    {"fold_batch_norm", {"aten::convolution"}, fold_batch_norm},
    {"fold_clamp",
     {"aten::mm", "aten::addmm", "aten::convolution", "aten::native_batch_norm"},
     fold_clamp},
    {"fold_cross_entropy", {"aten::nll_loss_backward"}, fold_cross_entropy},
};

}  // namespace

Graph rewrite(const Graph& recorded, Assumptions& assumptions) {
  Graph graph = remove_dead_work(recorded, assumptions);
  for (const auto& [name, apply] : kGraphRules) {
    if (!assumptions.allows(name)) continue;
    Rewritten result = apply(graph, assumptions);
    graph = std::move(result.graph);
    count_use(name, result.changes);
  }
  return fold_into_kernels(graph, assumptions, kFoldRules);
}

std::vector<std::string_view> rule_names() {
  std::vector<std::string_view> names;
  names.reserve(kGraphRules.size() + kFoldRules.size());
  for (const GraphRule& rule : kGraphRules) names.push_back(rule.name);
  for (const FoldRule& rule : kFoldRules) names.push_back(rule.name);
  return names;
}

}  // namespace lazuli::plan
