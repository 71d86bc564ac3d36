#include "lower/common_formulas.h"
#include "lower/lookup.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

template <int64_t kDim>
std::vector<IndexBound> classes_along(const Call& call) {
  if (!call.has_tensor("self") || !call.has_tensor("target")) return {};
  return {{call.find("target")->value, 0, call.operand("self").size(kDim),
           call.find("ignore_index")->value}};
}

/// Numbered as `at::Reduction`.
enum class Reduction : uint8_t { kNone, kMean, kSum };

Reduction reduction_of(const Op& op) { return static_cast<Reduction>(op.integer("reduction")); }

Tensor total(const Tensor& x) { return sum(x, all_dims(x)); }

/// `losses`, reduced as the call asks.
Tensor reduced(const Op& op, const Tensor& losses) {
  if (reduction_of(op) == Reduction::kNone) return losses;
  if (reduction_of(op) == Reduction::kSum) return total(losses);
  return divide_exactly(total(losses), static_cast<double>(losses.numel()));
}

/// The gradient with respect to each loss before the reduction.
Tensor loss_grad(Op& op) {
  Tensor grad = op.operand("grad_output");
  if (reduction_of(op) != Reduction::kMean) return grad;
  return grad / element_count(op.type("self").shape);
}

Tensor residual(Op& op) { return op.operand("self") - op.operand("target"); }

LOWER(mse_loss, kLibrary | kMiniature | kReduces) {
  const Tensor error = residual(op);
  return reduced(op, error * error);
}

LOWER(mse_loss_backward, kMiniature) { return residual(op) * (2 * loss_grad(op)); }

LOWER(smooth_l1_loss, kLibrary | kReduces | kMiniature) {
  const Tensor error = abs(residual(op));
  const Tensor beta = op.operand("beta");
  return reduced(op, select(error < beta, 0.5 * error * error / beta, error - 0.5 * beta));
}

LOWER(smooth_l1_loss_backward, kMiniature) {
  const Tensor error = residual(op);
  const Tensor beta = op.operand("beta");
  return select(error <= -beta, -1, select(error >= beta, 1, error / beta)) * loss_grad(op);
}

LOWER(huber_loss, kLibrary | kReduces | kMiniature) {
  const Tensor error = abs(residual(op));
  const Tensor delta = op.operand("delta");
  return reduced(op, select(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)));
}

LOWER(huber_loss_backward, kMiniature) {
  const Tensor delta = op.operand("delta");
  return clamp(residual(op), -delta, delta) * loss_grad(op);
}

Tensor weighted(Op& op, const Tensor& x) { return op.has("weight") ? x * op.operand("weight") : x; }

/// `target` in the shape of `x`, from which it may differ by dimensions of size 1.
Tensor target_like(Op& op, const Tensor& x) {
  const Tensor target = op.operand("target");
  return target.numel() == x.numel() ? reshape(target, x.shape()) : target;
}

LOWER(binary_cross_entropy, kLibrary | kMayFail | kMiniature) {
  constexpr double kLowestLog = -100;
  const Tensor x = op.operand("self");
  const Tensor target = target_like(op, x);
  op.require((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1));
  const Tensor losses =
      (target - 1) * maximum(log1p(-x), kLowestLog) - target * maximum(log(x), kLowestLog);
  return reduced(op, weighted(op, losses));
}

LOWER(binary_cross_entropy_backward, kMiniature) {
  const Tensor x = op.operand("self");
  return weighted(op, loss_grad(op) * (x - target_like(op, x)) / maximum((1 - x) * x, 1e-12));
}

/// The labels of a negative log-likelihood, whose classes run along dimension 1 of `shape`. Each
/// tensor has that shape, but for a size of 1 there.
struct Labels {
  Shape shape;
  Tensor index;
  Tensor counts;  ///< false for `ignore_index`
  Tensor weight;

  Tensor is_label() const { return eq(iota(index.builder(), {DType::kI64, shape}, 1), index); }
};

Labels read_labels(Op& op) {
  Shape shape = op.type("self").shape;
  if (shape.size() == 1) shape.insert(shape.begin(), 1);
  const int64_t classes = shape[1];
  if (classes == 0) throw Unsupported("a loss over no classes");
  Shape label_shape = shape;
  label_shape[1] = 1;
  const Tensor index = reshape(op.tensor("target", DType::kI64), label_shape);
  const Tensor counts = ne(index, op.integer("ignore_index"));
  op.require(~counts | ((index >= 0) & (index < classes)));
  const Tensor weight = op.has("weight")
                            ? gather(reshape(op.operand("weight"), {classes}), {0}, {index})
                            : scalar(op.builder(), math_type(op.result_type().dtype), 1);
  return {shape, index, counts, select(counts, weight, 0)};
}

/// Each label fetches one cache line of the scores.
int64_t labelled_lines(const Call& call) { return 64 * call.operands[1].numel(); }

LOWER(nll_loss_forward, kLibrary | kMayFail | kMiniature, .bytes_moved = labelled_lines,
      .index_bounds = classes_along<-1>) {
  const Labels labels = read_labels(op);
  const Tensor x = op.operand("self");
  const Tensor scores = reshape(x, labels.shape);
  // A sum leaves the classes cut, where a lookup would gather them.
  const Tensor picked = op.builder().is_partitioned()
                            ? sum(select(labels.is_label(), scores, 0), {1}, true)
                            : pick_along(scores, 1, labels.index);
  const Tensor losses = select(labels.counts, -picked * labels.weight, 0);
  const Tensor weight = total(labels.weight);
  if (reduction_of(op) == Reduction::kMean) return {total(losses) / weight, weight};
  if (reduction_of(op) == Reduction::kSum || x.rank() == 1) return {total(losses), weight};
  return {losses, full_like(weight, 0)};
}

LOWER(nll_loss_backward, kLibrary | kMayFail | kMiniature, .index_bounds = classes_along<-1>) {
  const Labels labels = read_labels(op);
  Tensor grad = op.operand("grad_output");
  if (reduction_of(op) == Reduction::kNone) grad = reshape(grad, labels.index.shape());
  if (reduction_of(op) == Reduction::kMean) grad = grad / op.operand("total_weight");
  return select(labels.is_label(), select(labels.counts, -grad * labels.weight, 0), 0);
}

LOWER(nll_loss2d_forward, kLibrary | kMayFail | kMiniature, .index_bounds = classes_along<1>) {
  return lower_nll_loss_forward(op);
}
LOWER(nll_loss2d_backward, kLibrary | kMayFail | kMiniature, .index_bounds = classes_along<1>) {
  return lower_nll_loss_backward(op);
}

DESCRIBE(_ctc_loss, kReturnsWorkspace);

}  // namespace
}  // namespace lazuli::lower
