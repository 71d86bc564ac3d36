#include <cmath>
#include <numbers>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// Applies `function` to a floating `self`. Integers are whole already.
Tensor to_whole(Op& op, Tensor (*function)(const Tensor&)) {
  const Tensor x = op.operand("self");
  return is_float(x.dtype()) ? function(x) : x;
}

LOWER(floor) { return to_whole(op, floor); }
LOWER(ceil) { return to_whole(op, ceil); }
LOWER(trunc) { return to_whole(op, truncate); }

LOWER(round) {
  const int64_t decimals = op.has("decimals") ? op.integer("decimals") : 0;
  if (decimals == 0) return to_whole(op, round_to_even);
  const Tensor x = op.operand("self");
  const double scale = std::pow(10.0, std::abs(decimals));
  if (decimals < 0) return round_to_even(divide_exactly(x, scale)) * scale;
  return divide_exactly(round_to_even(x * scale), scale);
}

LOWER(frac) {
  const Tensor x = op.operand("self");
  return x - truncate(x);
}

LOWER(abs, kComplex) { return abs(op.tensor("self")); }
LOWER(sign) { return sign(op.operand("self")); }
LOWER(sgn, kComplex) {
  const Tensor x = op.operand("self");
  if (!is_complex(x.dtype())) return sign(x);
  const Tensor length = select(eq(x, 0), 1, abs(x));
  const Tensor real = real_part(x) / length;
  return complex(real, imaginary_part(x) / length);
}
LOWER(signbit) { return sign_bit(op.tensor("self")); }

LOWER(copysign) {
  const auto [a, b] = promote_to_float(op, "self", "other");
  return copy_sign(a, b);
}

LOWER(angle, kComplex) {
  const Tensor x = float_self(op);
  if (is_complex(x.dtype())) {
    const Tensor real = real_part(x);
    return binary("stablehlo.atan2", imaginary_part(x), real);
  }
  return select(is_nan(x), x, select(x < 0, full_like(x, std::numbers::pi), 0));
}

LOWER(nextafter) {
  const DType dtype = op.common_dtype({"self", "other"});
  if (dtype == DType::kF64 && !op.builder().can_bitcast_float64())
    throw Unsupported("it needs the bits of a float64");
  return binary("chlo.next_after", op.tensor("self", dtype), op.tensor("other", dtype));
}

double largest_finite(DType dtype) {
  if (dtype == DType::kF16) return 0x1.ffcp15;
  if (dtype == DType::kBF16) return 0x1.fep127;
  if (dtype == DType::kF32) return std::numeric_limits<float>::max();
  return std::numeric_limits<double>::max();
}

LOWER(nan_to_num) {
  const Tensor x = op.tensor("self");
  if (!is_float(x.dtype())) return x;
  const auto given = [&](Op::Name name, double otherwise) {
    return op.has(name) ? Operand(op.tensor(name, x.dtype())) : Operand(otherwise);
  };
  const double largest = largest_finite(x.dtype());
  Tensor y = select(is_nan(x), given("nan", 0), x);
  y = select(eq(x, kInfinity), given("posinf", largest), y);
  return select(eq(x, -kInfinity), given("neginf", -largest), y);
}

}  // namespace
}  // namespace lazuli::lower
