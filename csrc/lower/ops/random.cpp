// The primitives of `run/ops/random.cpp`, with the same bits; normals and exponentials agree to
// rounding.

#include <numbers>

#include "lower/common_formulas.h"
#include "lower/op.h"
#include "support/random_bits.h"

namespace lazuli::lower {
namespace {

using namespace ir;
using enum DType;

Tensor bits(Op& op, Op::Name name) { return op.tensor(name, kU64); }

/// One 32-bit word per element of the result.
Tensor words(Op& op, const Tensor& key) {
  const Shape shape = op.result_type().shape;
  const int64_t count = element_count(shape);
  const DType counter = count > int64_t{1} << 32 ? kI64 : kU32;
  return reshape(random_words(key, iota(op.builder(), {counter, {count}}, 0)), shape);
}

Tensor wide_words(Op& op, const Tensor& key) {
  return (convert(words(op, next_stream(key)), kU64) << 32) | convert(words(op, key), kU64);
}

/// Fractions in [0, 1), or in (0, 1) if `open`, in the type that the result is computed in.
Tensor fractions(Op& op, const Tensor& key, bool open) {
  const bool wide = op.result_type().dtype == kF64;
  Tensor digits =
      wide ? convert(wide_words(op, key) >> 11, kI64) : convert(words(op, key) >> 8, kI32);
  if (open) digits = digits | 1;
  return wide ? convert(digits, kF64) * 0x1p-53 : convert(digits, kF32) * 0x1p-24;
}

LOWER(draw_uniform, kMiniature) {
  const DType dtype = op.result_type().dtype;
  const Tensor low = op.operand("low");
  const Tensor high = op.operand("high");
  const Tensor span = high - low;
  // The minimum changes no value. It keeps XLA from fusing the product into the sum.
  const Tensor x =
      convert(minimum(fractions(op, bits(op, "key"), false) * span, span) + low, dtype);
  return select(x < convert(high, dtype), x, convert(low, dtype));
}

// These two stay library calls on the CPU, so that their bits do not depend on what is compiled.
LOWER(draw_normal, kLibrary | kMiniature) {
  const Tensor key = bits(op, "key");
  const Tensor radius = sqrt(log(fractions(op, key, true)) * -2);
  const Tensor angle = fractions(op, next_stream(next_stream(key)), true) * (2 * std::numbers::pi);
  return cos(angle) * radius * op.operand("std") + op.operand("mean");
}

LOWER(draw_exponential, kLibrary | kMiniature) {
  return log(fractions(op, bits(op, "key"), true)) / -op.operand("rate");
}

LOWER(draw_bernoulli, kMiniature) {
  const Tensor drawn = words(op, bits(op, "key"));
  return bernoulli(drawn, op.tensor("p", kF64));
}

LOWER(draw_integers, kMiniature) {
  const Tensor word = wide_words(op, bits(op, "key"));
  const Tensor count = bits(op, "count");
  return convert(select(eq(count, 0), word, word % maximum(count, 1)) + bits(op, "low"), kI64);
}

LOWER(checked_within, kMayFail | kMiniature) {
  const Tensor x = op.tensor("self");
  op.require((x >= op.tensor("low", x.dtype())) & (x <= op.tensor("high", x.dtype())));
  return x;
}

LOWER(native_dropout_backward, kPointwise) {
  return op.operand("grad_output") * op.operand("mask") * op.operand("scale");
}

}  // namespace
}  // namespace lazuli::lower
