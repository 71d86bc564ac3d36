#include <cmath>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

Tensor alpha(Op& op) { return read_as(op, "alpha", op.common_dtype({"self", "other"})); }

Tensor difference(Op& op, const Tensor& a, const Tensor& b) {
  return op.known("alpha") == 1 ? a - b : multiply_add(-alpha(op), b, a);
}

LOWER(add, kComplex) {
  const auto [a, b] = promote(op, "self", "other");
  return op.known("alpha") == 1 ? a + b : multiply_add(alpha(op), b, a);
}

LOWER(sub, kComplex) {
  const auto [a, b] = promote(op, "self", "other");
  return difference(op, a, b);
}

LOWER(rsub, kComplex) {
  const auto [a, b] = promote(op, "self", "other");
  return difference(op, b, a);
}

LOWER(neg, kComplex) { return -op.operand("self"); }

/// Products and quotients of 16-bit floats take a lone `other` at float32 precision.
Tensor unrounded(Op& op, const Tensor& other) {
  return other.numel() == 1 ? op.tensor("other", other.dtype()) : other;
}

LOWER(mul, kComplex) {
  const auto [a, b] = promote(op, "self", "other");
  return settled(a * unrounded(op, b));
}

LOWER(addcmul, kComplex) {
  const auto [x, a, b] = promote(op, "self", "tensor1", "tensor2");
  return multiply_add(op.tensor("value", x.dtype()) * a, b, x);
}

LOWER(addcdiv, kComplex) {
  const auto [x, a, b] = promote(op, "self", "tensor1", "tensor2");
  return x + op.tensor("value", x.dtype()) * a / b;
}

LOWER(lerp) {
  const auto [a, b] = promote(op, "self", "end");
  return interpolate(a, b, op.tensor("weight", a.dtype()));
}

/// `self` and `other`, for a division that raises if its divisor is an integer zero.
std::array<Tensor, 2> dividend_and_divisor(Op& op) {
  const auto [a, b] = promote(op, "self", "other");
  if (is_float(b.dtype())) return {a, b};
  if (is_float(op.result_type().dtype)) throw Unsupported("an integer division into floats");
  op.require(ne(b, 0));
  return {a, b};
}

/// Whether the truncated division that left `rest` was rounded up.
Tensor rounded_up(const Tensor& rest, const Tensor& divisor) {
  return ne(rest, 0) & ne(rest < 0, divisor < 0);
}

Tensor floor_quotient(const Tensor& a, const Tensor& b) {
  const Tensor rest = a % b;
  const Tensor excess = convert(rounded_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - excess;
  // As in Python, and unlike floor(a / b), this agrees with the remainder: 1 // 0.1 is 9.
  const Tensor whole = round_to_even(quotient(a - rest, b) - excess);
  return select(eq(b, 0), a / b, copy_sign(whole, a / b));
}

LOWER(floor_divide, kMayFailOnIntegers) {
  const auto [a, b] = dividend_and_divisor(op);
  return floor_quotient(a, unrounded(op, b));
}

/// A quotient that is rounded to 16 bits need not be exact before.
Tensor divided(const Op& op, const Tensor& a, const Tensor& b) {
  return byte_size(op.result_type().dtype) < 4 ? a / b : quotient(a, b);
}

LOWER(div, kMayFailOnIntegers | kComplex) {
  if (!op.has("rounding_mode")) {
    const auto [a, b] = promote_to_float(op, "self", "other");
    return settled(divided(op, a, unrounded(op, b)));
  }
  if (op.text("rounding_mode") == "floor") return lower_floor_divide(op);
  const auto [a, b] = dividend_and_divisor(op);
  if (!is_float(a.dtype())) return a / b;
  if (b.numel() == 1) return truncate(quotient(a, unrounded(op, b)));
  return truncate(convert(quotient(a, b), op.common_dtype({"self", "other"})));
}

LOWER(fmod, kMayFailOnIntegers) {
  const auto [a, b] = dividend_and_divisor(op);
  return a % b;
}

LOWER(remainder, kMayFailOnIntegers) {
  const auto [a, b] = dividend_and_divisor(op);
  const Tensor rest = a % b;
  return select(rounded_up(rest, b), rest + b, rest);
}

/// Squares and multiplies, wrapping on overflow. XLA's own power reads only 6 bits of the exponent.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  // Modulo 2^n, the powers of an odd base repeat within 2^(n-2) steps, and an even one ends at 0.
  const int64_t bits = 8 * byte_size(base.dtype());
  Tensor power = full_like(base, 1);
  Tensor square = base;
  for (int64_t bit = 0; bit < bits - 2; ++bit) {
    power = select(ne((exponent >> bit) & 1, 0), power * square, power);
    square = square * square;
  }
  const Tensor overflows = eq(base & 1, 0) & (exponent >= bits);
  const Tensor is_fraction = (exponent < 0) & ne(abs(base), 1);
  return select(overflows | is_fraction, 0, power);
}

/// `x` to a power that needs no `pow`; empty for any other.
Tensor simple_power(const Tensor& x, double exponent) {
  if (exponent == 0) return full_like(x, 1);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(part_type(x.dtype()))) return {};
  if (exponent == 0.5) return exact_sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return 1 / x;
  if (exponent == -2) return 1 / (x * x);
  if (!x.builder().is_for_loop || exponent != std::floor(exponent) || std::abs(exponent) > 16)
    return {};
  // A few products are ten times as fast as `pow`, and lose as many units in the last place.
  if (exponent < 0) return simple_power(1 / x, -exponent);
  const Tensor half = simple_power(x, std::floor(exponent / 2));
  return std::fmod(exponent, 2) == 0 ? half * half : half * half * x;
}

Tensor raised(Op& op) {
  const auto [x, exponent] = promote(op, "self", "exponent");
  if (x.dtype() == DType::kBool) return x | ~exponent;
  if (op.overload().starts_with("Tensor_Tensor") || !op.is_number("exponent")) {
    return is_float(part_type(x.dtype())) ? pow(x, exponent) : integer_power(x, exponent);
  }
  if (const auto known = op.known("exponent")) {
    if (Tensor simple = simple_power(x, *known)) return simple;
  }
  if (is_complex(x.dtype())) return pow(x, exponent);
  if (is_float(x.dtype())) {
    if (op.known("exponent")) return pow(x, exponent);
    // Eager takes roots for these two, which differ from `pow` at -0 and -inf.
    const Tensor root = select(exponent > 0, sqrt(x), rsqrt(x));
    return select(eq(abs(exponent), 0.5), root, pow(x, exponent));
  }
  if (!is_float(op.result_type().dtype)) op.require(op.tensor("exponent") >= 0);
  return integer_power(x, exponent);
}

LOWER(pow, kMayFailOnIntegers | kComplex) { return settled(raised(op)); }

}  // namespace
}  // namespace lazuli::lower
