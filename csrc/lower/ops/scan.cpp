#include "lower/ops/arguments.h"
#include "lower/ops/formulas.h"

namespace lazuli::lower {
namespace {

using namespace hlo;

/// Reduces every prefix along `dim`. XLA recognizes this window and makes a tree of it.
Tensors scan(const Tensors& inputs, const Tensors& initial, int64_t dim, const Reducer& reducer) {
  const Tensor& x = inputs.front();
  Window window{.sizes = Shape(x.rank(), 1), .low = Shape(x.rank(), 0)};
  window.sizes[dim] = x.size(dim);
  window.low[dim] = x.size(dim) - 1;
  return reduce_window(inputs, initial, window, reducer);
}

Tensors accumulate(Op& op, double identity, const Combine& combine) {
  const auto [x, dim] = along_dim(op, cast_self(op));
  return scan({x}, {scalar(op.builder(), x.dtype(), identity)}, dim,
              [&](const Tensors& a, const Tensors& b) { return Tensors{combine(a[0], b[0])}; });
}

LOWER(cumsum, kLibrary) { return accumulate(op, 0, std::plus<>()); }
LOWER(cumprod, kLibrary) { return accumulate(op, 1, std::multiplies<>()); }
LOWER(logcumsumexp, kLibrary) { return accumulate(op, -kInfinity, log_add_exp); }

Tensors running_extreme(Op& op, Extreme extreme) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  const Tensors initial = {least_extreme(x, extreme), lowest(op.builder(), DType::kI64)};
  return scan({x, positions(x, dim)}, initial, dim, keep_extreme(extreme, Tie::kLast));
}

LOWER(cummax, kLibrary) { return running_extreme(op, Extreme::kMax); }
LOWER(cummin, kLibrary) { return running_extreme(op, Extreme::kMin); }

}  // namespace
}  // namespace lazuli::lower
