#include <cmath>
#include <numbers>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(reciprocal, kComplex) {
  const Tensor x = float_self(op);
  return settled(quotient(full_like(x, 1), x));
}
LOWER(sqrt, kComplex) { return settled(exact_sqrt(float_self(op))); }
LOWER(rsqrt) { return settled(rsqrt(float_self(op))); }

LOWER(hypot) {
  const auto [a, b] = promote(op, "self", "other");
  return hypot(a, b);
}

LOWER(exp, kComplex) { return settled(exp(float_self(op))); }
LOWER(exp2) { return settled(pow(2, float_self(op))); }
LOWER(expm1) { return expm1(float_self(op)); }
LOWER(log, kComplex) { return log(float_self(op)); }
LOWER(log1p) { return log1p(float_self(op)); }

/// Exact at the powers of `base`, since callers often take the floor or the ceiling.
Tensor logarithm(const Tensor& x, double base) {
  const Tensor y = log(x) * (1 / std::log(base));
  const Tensor whole = round_to_even(y);
  return select(eq(pow(base, whole), x), whole, y);
}

LOWER(log2) { return logarithm(float_self(op), 2); }
LOWER(log10) { return logarithm(float_self(op), 10); }

LOWER(logaddexp) {
  const auto [a, b] = promote(op, "self", "other");
  return log_add_exp(a, b);
}

LOWER(logaddexp2) {
  const auto [a, b] = promote(op, "self", "other");
  const Tensor distance = select(eq(a, b), 0, abs(a - b));
  return maximum(a, b) + log1p(pow(2, -distance)) * std::numbers::log2e;
}

LOWER(sin, kComplex) { return sin(float_self(op)); }
LOWER(cos, kComplex) { return cos(float_self(op)); }
LOWER(tan) { return unary("stablehlo.tan", float_self(op)); }
LOWER(asin) { return unary("chlo.asin", float_self(op)); }
LOWER(acos) { return unary("chlo.acos", float_self(op)); }
LOWER(atan) { return unary("chlo.atan", float_self(op)); }

LOWER(atan2) {
  const auto [y, x] = promote_to_float(op, "self", "other");
  return binary("stablehlo.atan2", y, x);
}

LOWER(sinh) { return unary("chlo.sinh", float_self(op)); }
LOWER(cosh) { return unary("chlo.cosh", float_self(op)); }
LOWER(tanh, kComplex) { return tanh(float_self(op)); }
LOWER(asinh) { return unary("chlo.asinh", float_self(op)); }
LOWER(acosh) { return unary("chlo.acosh", float_self(op)); }
LOWER(atanh) { return unary("chlo.atanh", float_self(op)); }

}  // namespace
}  // namespace lazuli::lower
