#include "lower/common_formulas.h"

#include "support/random_bits.h"

namespace lazuli::lower {

using namespace ir;

Tensor divide_exactly(const Tensor& x, double divisor) {
  return quotient(x, scalar(x.builder(), x.dtype(), divisor));
}

Tensor sign(const Tensor& x) {
  if (x.dtype() == DType::kBool) return x;
  return convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
}

Tensor sign_bit(const Tensor& x) {
  if (!is_float(x.dtype())) return x < 0;
  if (x.dtype() == DType::kF64 && x.builder().can_bitcast_float64())
    return bitcast(x, DType::kI64) < 0;
  return bitcast(convert(x, DType::kF32), DType::kI32) < 0;
}

Tensor copy_sign(const Tensor& magnitude, const Tensor& signed_value) {
  const Tensor positive = abs(magnitude);
  return select(sign_bit(signed_value), -positive, positive);
}

Tensor is_infinite(const Tensor& x) {
  if (!is_float(x.dtype())) return full(x.builder(), {DType::kBool, x.shape()}, 0);
  return eq(abs(x), kInfinity);
}

Tensor round_to_even(const Tensor& x) { return unary("stablehlo.round_nearest_even", x); }

Tensor truncate(const Tensor& x) { return select(x < 0, ceil(x), floor(x)); }

Tensor sigmoid(const Tensor& x) { return 1 / (1 + exp(-x)); }

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  // Equal infinities would give a NaN distance.
  const Tensor distance = select(eq(a, b), 0, abs(a - b));
  return maximum(a, b) + log1p(exp(-distance));
}

Tensor interpolate(const Tensor& a, const Tensor& b, const Tensor& weight) {
  const Tensor near_a = abs(weight) < 0.5;
  return multiply_add(select(near_a, weight, weight - 1), b - a, select(near_a, a, b));
}

Tensor random_words(const Tensor& key, const Tensor& index) {
  const auto word = [](const Tensor& x) { return convert(x, DType::kU32); };
  const Tensor low = word(key);
  Tensor high = word(key >> 32);
  if (byte_size(index.dtype()) == 8) high = high + word(index >> 32);
  return random_word(low, high, word(index));
}

Tensor bernoulli(const Tensor& words, const Tensor& chance) {
  const Tensor limit = convert(chance * 0x1p31, DType::kU32);
  return (words >> 1) < limit;
}

Tensor sorts_before(const Tensor& a, const Tensor& b) {
  if (!is_float(a.dtype())) return a < b;
  return (a < b) | (is_nan(b) & ~is_nan(a));
}

Tensor positions(const Tensor& x, int64_t dim) {
  return iota(x.builder(), {DType::kI64, x.shape()}, dim);
}

}  // namespace lazuli::lower
