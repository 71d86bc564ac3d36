#include "kernels/loop/primitives.h"

#include "kernels/simd/functions.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

template <class Function, class... Operands>
[[gnu::flatten]] void map(float* out, int64_t count, const float* ahead, Function function,
                          Operands... operands) {
  for (const float* end = out + count; out < end; out += kChunk, ahead += kChunk) {
    if (ahead != out) {
      UNROLLED for (int64_t i = 0; i < kChunk; i += 16) __builtin_prefetch(ahead + i, 0, 2);
    }
    UNROLLED for (int64_t i = 0; i < kChunk; i += kLanes)
        store(out + i, function(load(operands.data + i)...));
    ((operands.data += operands.step), ...);
  }
}

INLINE Floats truth(Integers holds) { return holds ? splat(1) : Floats{}; }

}  // namespace

void apply(Primitive primitive, const Values& a, const Values& b, const Values& c, float* out,
           int64_t count, const float* ahead) {
#define UNARY(name, formula) \
  case Primitive::name:      \
    return map(out, count, ahead, [](Floats x) -> Floats { return formula; }, a)
#define BINARY(name, formula) \
  case Primitive::name:       \
    return map(out, count, ahead, [](Floats x, Floats y) -> Floats { return formula; }, a, b)

  switch (primitive) {
    UNARY(kNegate, -x);
    UNARY(kAbs, abs(x));
    UNARY(kSqrt, sqrt(x));
    UNARY(kRsqrt, 1 / sqrt(x));
    UNARY(kExp, exp(x));
    UNARY(kExpm1, expm1(x));
    UNARY(kLog, log(x));
    UNARY(kLog1p, log1p(x));
    UNARY(kTanh, tanh(x));
    UNARY(kErf, erf(x));
    UNARY(kNot, 1 - x);
    BINARY(kAdd, x + y);
    BINARY(kSubtract, x - y);
    BINARY(kMultiply, (x * y));
    BINARY(kDivide, x / y);
    BINARY(kMaximum, y != y ? y : at_least(x, y));
    BINARY(kMinimum, y != y ? y : at_most(x, y));
    BINARY(kEqual, truth(x == y));
    BINARY(kNotEqual, truth(x != y));
    BINARY(kLess, truth(x < y));
    BINARY(kLessOrEqual, truth(x <= y));
    case Primitive::kSelect:
      return map(
          out, count, ahead, [](Floats x, Floats y, Floats z) { return x != 0 ? y : z; }, a, b, c);
    case Primitive::kMultiplyAdd:
      return map(
          out, count, ahead, [](Floats x, Floats y, Floats z) { return x * y + z; }, a, b, c);
    default:
      return;
  }
}

}  // namespace lazuli::kernels::LAZULI_ISA
