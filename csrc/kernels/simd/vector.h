#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

/// The widest vector of the instruction set that this file is compiled for.
namespace lazuli::kernels::LAZULI_ISA {

#if defined(__AVX512F__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX2__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif

#if defined(__x86_64__) && !defined(__AVX512F__)
constexpr int kRegisters = 16;
#else
constexpr int kRegisters = 32;
#endif

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats [[gnu::vector_size(kLanes * 4)]] = float;
using Integers [[gnu::vector_size(kLanes * 4)]] = int32_t;

#define INLINE [[gnu::always_inline]] inline
#define UNROLLED _Pragma("GCC unroll 16")

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

INLINE Floats splat(float x) { return x - Floats{}; }

/// Keeps the compiler from contracting a product with a sum, which can turn `squares - mean * mean`
/// negative, and from reordering sums of integers until it runs out of registers.
template <class V>
INLINE V settled(V x) {
#if defined(__x86_64__)
  asm("" : "+v"(x));
#else
  asm("" : "+w"(x));
#endif
  return x;
}

/// 0, 1, 2, ...
INLINE Integers lane_numbers() {
  return []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return Integers{kIndex...};
  }(std::make_integer_sequence<int, kLanes>());
}

INLINE Floats load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

/// A vector of the same width, of another type.
template <class T>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias.
  typedef T Type __attribute__((vector_size(sizeof(Floats))));
};

template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
constexpr int64_t kLanesOf = sizeof(Floats) / sizeof(T);

template <class T>
INLINE Vector<T> vector_at(const T* from) {
  Vector<T> x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
INLINE void put(T* to, Vector<T> x) {
  std::memcpy(to, &x, sizeof x);
}

/// The first `count` lanes, or all if it has no more. The others read as 0, and touch no memory.
INLINE Floats load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < static_cast<int>(count)));
#else
  return Floats{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

INLINE void store(float* to, Floats x, int64_t count) {
  if (count >= kLanes) return store(to, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < static_cast<int>(count)), x);
#else
  for (int64_t i = 0; i < count; ++i) to[i] = x[i];
#endif
}

/// `x` in the first `count` lanes, and `other` in the rest.
INLINE Floats first_lanes(Floats x, int64_t count, float other) {
  return count >= kLanes ? x : lane_numbers() < static_cast<int>(count) ? x : splat(other);
}

/// A bit for each lane in which a comparison holds.
INLINE uint32_t lane_bits(Integers mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}

/// Calls `body(index, count)` for each vector of `size` elements; `count` suits `load` and `store`.
template <class Body>
INLINE void for_each_vector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

/// Lane `i` of the result is lane `pick(i)` of `a` and `b` joined.
template <class Pick>
INLINE Floats shuffle(Floats a, Floats b, Pick /*pick*/) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return __builtin_shufflevector(a, b, Pick()(kIndex)...);
  }(std::make_integer_sequence<int, kLanes>());
}

template <int kDistance = kLanes / 2, class Combine>
INLINE float fold_lanes(Floats x, Combine combine) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    const Floats other = shuffle(x, x, [](int i) { return i ^ kDistance; });
    return fold_lanes<kDistance / 2>(combine(x, other), combine);
  }
}

INLINE float sum_lanes(Floats x) {
  return fold_lanes(x, [](Floats a, Floats b) { return a + b; });
}

}  // namespace lazuli::kernels::LAZULI_ISA
