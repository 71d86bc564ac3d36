#include "kernels/loop/primitives.h"

#include <algorithm>

#include "kernels/loop/library.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/halves.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

using enum Primitive;

/// `Function` takes up to three vectors of `T`.
template <class T, class Function>
[[gnu::flatten]] void map(const Operation& /*operation*/, const Operands& in) {
  const T *a = in.a.as<T>(), *b = in.b.as<T>(), *c = in.c.as<T>();
  const int64_t a_step = in.a.step, b_step = in.b.step, c_step = in.c.step;
  const T* ahead = static_cast<const T*>(in.ahead);
  T* out = static_cast<T*>(in.out);
  for (const T* end = out + in.count; out < end; out += kChunk, ahead += kChunk) {
    if (ahead != out) {
      UNROLLED for (size_t i = 0; i < kChunk; i += 64 / sizeof(T))
          __builtin_prefetch(ahead + i, 0, 2);
    }
    UNROLLED for (int64_t i = 0; i < kChunk; i += kLanesOf<T>)
        put<T>(out + i, Function()(vector_at(a + i), vector_at(b + i), vector_at(c + i)));
    a += a_step;
    b += b_step;
    c += c_step;
  }
}

#define MAP(...)                                                                            \
  Operation {                                                                               \
    map<T, decltype([](Vector<T> x, [[maybe_unused]] Vector<T> y,                           \
                       [[maybe_unused]] Vector<T> z) -> Vector<T> { return __VA_ARGS__; })> \
  }

/// The same, an element at a time. The compiler makes vectors of it where the CPU has them.
template <class From, class To, class Function>
void map_elements(const Operation& /*operation*/, const Operands& in) {
  const From *a = in.a.as<From>(), *b = in.b.as<From>();
  To* out = static_cast<To*>(in.out);
  for (const To* end = out + in.count; out < end; out += kChunk, a += in.a.step, b += in.b.step) {
#pragma omp simd
    for (int64_t i = 0; i < kChunk; ++i) out[i] = static_cast<To>(Function()(a[i], b[i]));
  }
}

#define MAP_ELEMENTS(From, To, ...)                                                               \
  Operation {                                                                                     \
    map_elements<From, To, decltype([](From x, [[maybe_unused]] From y) { return __VA_ARGS__; })> \
  }

template <class T, Primitive kPrimitive>
T extreme_of(const T* x, int64_t count) {
  const auto better = [](auto best, auto next) {
    return (kPrimitive == kRowMaximum ? next > best : next < best) ? next : best;
  };
  Vector<T> bests = x[0] - Vector<T>{};
  auto are_nan = bests != bests;
  int64_t i = 0;
  for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) {
    const Vector<T> next = vector_at(x + i);
    bests = better(bests, next);
    are_nan |= next != next;
  }
  T best = x[0];
  bool is_nan = false;
  UNROLLED for (int64_t lane = 0; lane < kLanesOf<T>; ++lane) {
    best = better(best, T{bests[lane]});
    is_nan |= are_nan[lane] != 0;
  }
  for (; i < count; ++i) {
    best = better(best, x[i]);
    is_nan |= x[i] != x[i];
  }
  return is_nan ? std::numeric_limits<T>::quiet_NaN() : best;
}

template <class T, T (*kReduce)(const T*, int64_t)>
[[gnu::flatten]] void reduce_rows(const Operation& operation, const Operands& in) {
  T* out = static_cast<T*>(in.out);
  const int64_t row = operation.row;
  for (int64_t i = 0; i < in.count; ++i) out[i] = kReduce(in.a.as<T>() + i * row, row);
  // A lone row's value may be read as one that is alike for all elements.
  spread(out[in.count - 1], round_up(in.count, kChunk) - in.count, out + in.count);
}

template <class T>
void expand_rows(const Operation& operation, const Operands& in) {
  T* out = static_cast<T*>(in.out);
  const T* x = in.a.as<T>();
  const int64_t row = operation.row, count = in.count, step = in.a.step == 0 ? 0 : 1;
  for (int64_t i = 0; i < count; ++i) spread(x[i * step], row, out + i * row);
  spread(T{1}, round_up(count * row, kChunk) - count * row, out + count * row);
}

template <class T, class Inner>
Operation pair_with(Primitive outer, bool is_reversed) {
  if (outer == kAdd) return MAP(settled(Inner()(x, y)) + z);
  if (outer == kMultiply) return MAP((settled(Inner()(x, y)) * z));
  return is_reversed ? MAP(z - settled(Inner()(x, y))) : MAP(settled(Inner()(x, y)) - z);
}

template <class T>
Operation pair_of(Primitive inner, Primitive outer, bool is_reversed) {
  return inner == kAdd        ? pair_with<T, std::plus<>>(outer, is_reversed)
         : inner == kSubtract ? pair_with<T, std::minus<>>(outer, is_reversed)
                              : pair_with<T, std::multiplies<>>(outer, is_reversed);
}

Operation integer_operation(const Term& term) {
  using T = int64_t;
  using Bits = Vector<uint64_t>;  // These wrap around.
  switch (term.primitive) {
    case kNegate:
      return MAP((Vector<T>)-(Bits)x);
    case kAbs:
      return MAP(x < 0 ? (Vector<T>)-(Bits)x : x);
    case kAdd:
      return MAP((Vector<T>)((Bits)x + (Bits)y));
    case kSubtract:
      return MAP((Vector<T>)((Bits)x - (Bits)y));
    case kMultiply:
      return MAP((Vector<T>)((Bits)x * (Bits)y));
    // A divisor is 0 only in lanes that are not stored.
    case kDivide:
      return MAP_ELEMENTS(T, T,
                          y == 0 || y == -1 ? static_cast<T>(-static_cast<uint64_t>(x)) : x / y);
    case kRemainder:
      return MAP_ELEMENTS(T, T, y == 0 || y == -1 ? 0 : x % y);
    case kAnd:
      return MAP((x & y));
    case kOr:
      return MAP(x | y);
    case kXor:
      return MAP(x ^ y);
    case kShiftLeft:
      return MAP((Bits)y < 64 ? (Vector<T>)((Bits)x << ((Bits)y & 63)) : 0);
    case kShiftRight:
      return MAP(x >> ((Bits)y < 64 ? y : 63));
    default:  // kWrap
      break;
  }
  switch (static_cast<DType>(term.source)) {
    case DType::kU8:
      return MAP(x & 0xff);
    case DType::kI8:
      return MAP(((x & 0xff) ^ 0x80) - 0x80);
    case DType::kI16:
      return MAP(((x & 0xffff) ^ 0x8000) - 0x8000);
    default:
      return MAP(((x & 0xffffffff) ^ 0x80000000) - 0x80000000);
  }
}

/// Ours, which are faster than SLEEF's.
std::optional<Operation> float32_function(const Term& term) {
  using T = float;
  switch (term.primitive) {
    case kWrap:
      return static_cast<DType>(term.source) == DType::kF16 ? MAP(nearest<Float16>(x))
                                                            : MAP(nearest<BFloat16>(x));
    case kExp:
      return MAP(exp(x));
    case kExpm1:
      return MAP(expm1(x));
    case kLog:
      return MAP(log(x));
    case kLog1p:
      return MAP(log1p(x));
    case kTanh:
      return MAP(tanh(x));
    case kErf:
      return MAP(erf(x));
    default:
      return std::nullopt;
  }
}

/// Adding and taking away this much leaves the nearest integer, and no larger number has a
/// fraction.
template <class T>
INLINE Vector<T> nearest_integer(Vector<T> x) {
  constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();
  const Vector<T> size = x < 0 ? -x : x;
  const Vector<T> whole = settled(size + kWhole) - kWhole;
  return (size < kWhole) & (x != 0) ? (x < 0 ? -whole : whole) : x;
}

template <class T>
INLINE Vector<T> floor_of(Vector<T> x) {
  const Vector<T> nearest = nearest_integer<T>(x);
  return nearest > x ? nearest - 1 : nearest;
}

template <class T>
Operation float_operation(const Term& term) {
  switch (term.primitive) {
    case kNegate:
      return MAP(-x);
    case kAbs:
      return MAP_ELEMENTS(T, T, std::abs(x));
    case kSqrt:
      return MAP_ELEMENTS(T, T, std::sqrt(x));
    case kRsqrt:
      return MAP_ELEMENTS(T, T, 1 / std::sqrt(x));
    case kFloor:
      return MAP(floor_of<T>(x));
    case kCeil:
      return MAP(-floor_of<T>(-x));
    case kRoundToEven:
      return MAP(nearest_integer<T>(x));
    case kAdd:
      return MAP(x + y);
    case kSubtract:
      return MAP(x - y);
    case kMultiply:
      return MAP((x * y));
    case kDivide:
      return MAP(x / y);
    case kMultiplyAdd:
      return MAP(x * y + z);
    default:
      const auto ours = term.dtype == DType::kF32 ? float32_function(term) : std::nullopt;
      return ours ? *ours : library_operation(term.primitive, term.dtype);
  }
}

template <class From, class To>
Operation conversion(bool is_bool) {
  // Few CPUs convert vectors of int64.
  return is_bool ? MAP_ELEMENTS(From, To, static_cast<int32_t>(x)) : MAP_ELEMENTS(From, To, x);
}

template <class T>
Operation typed_operation(const Term& term, DType from, int64_t row) {
  switch (term.primitive) {
    case kConvert:
      return with_type(from,
                       [&]<class From>(From) { return conversion<From, T>(term.source != 0); });
    case kMaximum:
      return MAP(y != y ? y : x < y ? y : x);
    case kMinimum:
      return MAP(y != y ? y : x > y ? y : x);
    case kEqual:
      return MAP(x == y ? Vector<T>{} + 1 : Vector<T>{});
    case kNotEqual:
      return MAP(x != y ? Vector<T>{} + 1 : Vector<T>{});
    case kLess:
      return MAP(x < y ? Vector<T>{} + 1 : Vector<T>{});
    case kLessOrEqual:
      return MAP(x <= y ? Vector<T>{} + 1 : Vector<T>{});
    case kSelect:
      return MAP(x != 0 ? y : z);
    case kRowSum:
      return {.run = reduce_rows<T, sum_of<T>>, .row = row};
    case kRowMaximum:
      return {.run = reduce_rows<T, extreme_of<T, kRowMaximum>>, .row = row};
    case kRowMinimum:
      return {.run = reduce_rows<T, extreme_of<T, kRowMinimum>>, .row = row};
    default:
      if constexpr (std::is_integral_v<T>) {
        return integer_operation(term);
      } else {
        return float_operation<T>(term);
      }
  }
}

}  // namespace

Operation operation_for(const Term& term, DType from, int64_t row) {
  return with_type(term.dtype, [&]<class T>(T) { return typed_operation<T>(term, from, row); });
}

std::optional<Operation> operation_for(const Term& inner, const Term& outer, bool is_reversed) {
  const auto pairs = [](const Term& term) {
    return is_float(term.dtype) && term.primitive >= kAdd && term.primitive <= kMultiply;
  };
  if (!pairs(inner) || !pairs(outer)) return std::nullopt;
  return (outer.dtype == DType::kF32 ? pair_of<float> : pair_of<double>)(inner.primitive,
                                                                         outer.primitive,
                                                                         is_reversed);
}

Operation expansion(DType dtype, int64_t row) {
  return with_type(dtype, [&]<class T>(T) { return Operation{.run = expand_rows<T>, .row = row}; });
}

}  // namespace lazuli::kernels::LAZULI_ISA
