// Distances between all pairs of rows.

#include <cmath>

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// The `p`-norm of `difference` over its last dimension.
Tensor length(const Tensor& difference, double p) {
  const Shape last{difference.rank() - 1};
  if (p == 0) return sum(minimum(ceil(abs(difference)), 1), last);
  if (p == 1) return sum(abs(difference), last);
  if (p == 2) return sqrt(sum(difference * difference, last));
  if (std::isinf(p)) return maximum(max(abs(difference), last), 0);
  return pow(sum(pow(abs(difference), p), last), 1 / p);
}

/// The gradient by `difference`, given the op's gradient, which torch 2.14 has renamed, and the
/// lengths it saved.
Tensor length_gradient(Op& op, const Tensor& difference, Op::Name saved) {
  const double p = op.constant("p");
  if (p == 0) return full_like(difference, 0);
  const auto per_pair = [&](Op::Name name) {
    return reshape(op.operand(name), spliced(difference.shape(), difference.rank() - 1, {1}));
  };
  const Tensor distance = per_pair(saved);
  Tensor pull =
      per_pair(op.has("grad") ? "grad" : "grad_output") * unary("stablehlo.sign", difference);
  if (p == 1) return pull;
  if (std::isinf(p)) return select(eq(abs(difference), distance), pull, 0);
  return select(eq(difference, 0), 0, pull * pow(abs(difference) / distance, p - 1));
}

/// Each row of `x1` minus each row of `x2`.
Tensor cross_differences(Op& op) {
  const Tensor a = op.operand("x1");
  const Tensor b = op.operand("x2");
  return unsqueeze(a, a.rank() - 1) - unsqueeze(b, b.rank() - 2);
}

LOWER(_cdist_forward, kLibrary) { return length(cross_differences(op), op.constant("p")); }

LOWER(_cdist_backward, kLibrary) {
  const Tensor differences = cross_differences(op);
  return sum(length_gradient(op, differences, "cdist"), {differences.rank() - 2});
}

/// The rows `first < second` of each pair among the rows of `x`, in the order of `pdist`.
struct Pairs {
  explicit Pairs(const Tensor& x) {
    const int64_t rows = x.size(0);
    const int64_t count = rows * (rows - 1) / 2;
    const auto pairs_before = [&](const Tensor& row) { return row * (2 * rows - 1 - row) / 2; };
    const Tensor starts = pairs_before(positions(x.builder(), rows));
    first = running_total(sum_along(full_like(starts, 1), 0, starts, count)) - 1;
    second = stored(positions(x.builder(), count) - pairs_before(first) + first + 1);
    difference = take_along(x, 0, first) - take_along(x, 0, second);
  }

  Tensor first;
  Tensor second;
  Tensor difference;
};

LOWER(_pdist_forward, kLibrary) {
  return length(Pairs(op.operand("self")).difference, op.constant("p"));
}

LOWER(_pdist_backward, kLibrary) {
  const Tensor x = op.operand("self");
  const Pairs pairs(x);
  const Tensor grad = stored(length_gradient(op, pairs.difference, "pdist"));
  return sum_along(grad, 0, pairs.first, x.size(0)) - sum_along(grad, 0, pairs.second, x.size(0));
}

}  // namespace
}  // namespace lazuli::lower
