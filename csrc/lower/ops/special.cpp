#include <numbers>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(erf) { return erf(float_self(op)); }
LOWER(erfc) { return unary("chlo.erfc", float_self(op)); }
LOWER(erfinv) { return unary("chlo.erf_inv", float_self(op)); }

LOWER(lgamma) {
  // XLA's series misses the two zeros, which are the logarithms of 0! and 1!.
  const Tensor x = float_self(op);
  return select(eq(x, 1) | eq(x, 2), 0, unary("chlo.lgamma", x));
}

LOWER(digamma) {
  const Tensor x = float_self(op);
  return select(eq(x, 0), -1 / x, unary("chlo.digamma", x));
}

LOWER(special_i1e) { return unary("chlo.bessel_i1e", float_self(op)); }

LOWER(special_i1) {
  const Tensor x = float_self(op);
  return unary("chlo.bessel_i1e", x) * exp(abs(x));
}

LOWER(sinc) {
  const Tensor angle = float_self(op) * std::numbers::pi;
  return select(eq(angle, 0), 1, sin(angle) / angle);
}

/// `x * logarithm(y)`, which is 0 wherever `x` is, unless `y` is NaN.
Tensor times_logarithm(Op& op, Tensor (*logarithm)(const Tensor&)) {
  const auto [x, y] = promote_to_float(op, "self", "other");
  return select(eq(x, 0) & ~is_nan(y), 0, x * logarithm(y));
}

LOWER(xlogy) { return times_logarithm(op, log); }
LOWER(special_xlog1py) { return times_logarithm(op, log1p); }

LOWER(special_entr) {
  const Tensor x = float_self(op);
  return select(x < 0, -kInfinity, select(eq(x, 0), 0, -x * log(x)));
}

LOWER(logit) {
  Tensor x = float_self(op);
  if (op.has("eps")) {
    const Tensor eps = op.tensor("eps", x.dtype());
    x = select(eps < 0, x, select(x < eps, eps, select(x > 1 - eps, 1 - eps, x)));
  }
  return log(x / (1 - x));
}

LOWER(logit_backward) {
  const Tensor x = op.operand("self");
  const Tensor grad = op.operand("grad_output") / (x * (1 - x));
  const Tensor unclamped = select((x < 0) | (x > 1), kNaN, grad);
  if (!op.has("eps")) return unclamped;
  const Tensor eps = op.operand("eps");
  return select(eps < 0, unclamped, select((x < eps) | (x > 1 - eps), 0, grad));
}

}  // namespace
}  // namespace lazuli::lower
