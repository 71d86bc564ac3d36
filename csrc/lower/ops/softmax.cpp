#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

Tensor softmax(const Tensor& x, int64_t dim, const Tensor& largest) {
  const Tensor weights = exp(x - largest);
  return weights / sum(weights, {dim}, true);
}

LOWER(_softmax, kLibrary | kMiniature | kReduces) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  return softmax(x, dim, max(x, {dim}, true));
}

LOWER(_safe_softmax, kLibrary | kMiniature | kReduces) {
  const auto [x, dim] = along_dim(op, cast_self(op));
  const Tensor largest = max(x, {dim}, true);
  return select(eq(largest, -kInfinity), 0, softmax(x, dim, largest));
}

LOWER(_log_softmax, kLibrary | kMiniature | kReduces) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  const Tensor shifted = x - max(x, {dim}, true);
  return shifted - log(sum(exp(shifted), {dim}, true));
}

LOWER(_softmax_backward_data, kLibrary | kMiniature | kReduces) {
  const auto [grad, dim] = along_dim(op, op.operand("grad_output"));
  const Tensor y = op.operand("output");
  return y * (grad - sum(grad * y, {dim}, true));
}

LOWER(_log_softmax_backward_data, kLibrary | kMiniature | kReduces) {
  const auto [grad, dim] = along_dim(op, op.operand("grad_output"));
  return grad - exp(op.operand("output")) * sum(grad, {dim}, true);
}

}  // namespace
}  // namespace lazuli::lower
