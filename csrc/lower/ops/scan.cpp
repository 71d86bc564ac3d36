#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// Reduces every prefix along `dim`. XLA recognizes this window and makes a tree of it.
Tensor scan(const Tensor& x, int64_t dim, const Operand& identity, const Combine& combine) {
  Window window{.sizes = Shape(x.rank(), 1), .low = Shape(x.rank(), 0)};
  window.sizes[dim] = x.size(dim);
  window.low[dim] = x.size(dim) - 1;
  const auto reducer = [&](const Tensors& a, const Tensors& b) {
    return Tensors{combine(a[0], b[0])};
  };
  return reduce_window({x}, {scalar(x.builder(), x.dtype(), identity)}, window, reducer)[0];
}

Tensor accumulate(Op& op, double identity, const Combine& combine) {
  const auto [x, dim] = along_dim(op, cast_self(op));
  return scan(x, dim, identity, combine);
}

LOWER(cumsum, kLibrary | kMiniature | kComplex) { return accumulate(op, 0, std::plus<>()); }
LOWER(cumprod, kLibrary | kMiniature) { return accumulate(op, 1, std::multiplies<>()); }
LOWER(logcumsumexp, kLibrary) { return accumulate(op, -kInfinity, log_add_exp); }

/// The running extremes of `x`, and where each was last seen. These are two scans because XLA fails
/// to compile a long one over two dtypes.
Tensors with_indices(const Tensor& x, int64_t dim, const Tensor& extremes) {
  const Tensor is_record = eq(x, extremes) | is_nan(x);
  return {extremes, scan(select(is_record, positions(x, dim), 0), dim, 0, maximum)};
}

LOWER(cummax, kLibrary) {
  const auto [x, dim] = along_dim(op, op.tensor("self"));
  return with_indices(x, dim, scan(x, dim, lowest(op.builder(), x.dtype()), maximum));
}

LOWER(cummin, kLibrary) {
  const auto [x, dim] = along_dim(op, op.tensor("self"));
  return with_indices(x, dim, scan(x, dim, highest(op.builder(), x.dtype()), minimum));
}

// The `out=` forms of the last three ops reach the device as these.

Results store(Op& op, const Results& running) {
  op.update("values", running.tensors[0]);
  op.update("indices", running.tensors[1]);
  return {};
}

LOWER(_logcumsumexp, kLibrary) { return lower_logcumsumexp(op); }
LOWER(_cummax_helper, kLibrary) { return store(op, lower_cummax(op)); }
LOWER(_cummin_helper, kLibrary) { return store(op, lower_cummin(op)); }

}  // namespace
}  // namespace lazuli::lower
