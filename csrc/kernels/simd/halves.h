#pragma once

#include "graph/type.h"
#include "kernels/simd/vector.h"

/// Elements that are narrower than float32, and are widened to it as they are loaded.
namespace lazuli::kernels::LAZULI_ISA {

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

template <class T>
concept Half = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

/// Calls `visit` with an element of a float type of at most 32 bits.
template <class Visit>
INLINE auto with_float_type(DType dtype, Visit visit) {
  return dtype == DType::kBF16  ? visit(BFloat16{})
         : dtype == DType::kF16 ? visit(Float16{})
                                : visit(float{});
}

using Words [[gnu::vector_size(kLanes * 4)]] = uint32_t;

INLINE Floats to_floats(Integers x) { return __builtin_convertvector(x, Floats); }

/// A vector of integers of 8 or 16 bits, each in a lane.
template <class T>
INLINE Integers integers_at(const T* from) {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias.
  typedef T Narrow __attribute__((vector_size(kLanes * sizeof(T))));
  Narrow x;
  std::memcpy(&x, from, sizeof x);
  // GCC would convert each half by itself.
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 2) {
    return (Integers)_mm512_maskz_cvtepu16_epi32(UINT16_MAX, (__m256i)x);
  } else {
    return (Integers)(std::is_signed_v<T> ? _mm512_maskz_cvtepi8_epi32(UINT16_MAX, (__m128i)x)
                                          : _mm512_maskz_cvtepu8_epi32(UINT16_MAX, (__m128i)x));
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 2) {
    return (Integers)_mm256_cvtepu16_epi32((__m128i)x);
  } else {
    const __m128i bytes = _mm_cvtsi64_si128(std::bit_cast<int64_t>(x));
    return (Integers)(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes)
                                          : _mm256_cvtepu8_epi32(bytes));
  }
#else
  return __builtin_convertvector(x, Integers);
#endif
}

/// Each lane must be below 2^16.
INLINE void put_shorts(void* to, Words x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i shorts =
      _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
#else
  using Shorts [[gnu::vector_size(kLanes * 2)]] = uint16_t;
  const Shorts shorts = __builtin_convertvector(x, Shorts);
#endif
  std::memcpy(to, &shorts, sizeof shorts);
}

// These two give the bits back that they were given, also those of a NaN: some programs keep packed
// integers in tensors of floats.

template <Half T>
INLINE Floats decode(Words x) {
  if constexpr (std::is_same_v<T, BFloat16>) return (Floats)(x << 16);
  const Words size = x & 0x7fff;
  const Words normal = (size << 13) + (112U << 23);
  const auto subnormal = (Words)(to_floats((Integers)size) * 0x1p-24F);
  return (Floats)((x & 0x8000) << 16 | (size < 0x400    ? subnormal
                                        : size < 0x7c00 ? normal
                                                        : normal | 0x7f800000));
}

/// It rounds to the nearest, and a tie to even.
template <Half T>
INLINE Words encode(Floats x) {
  const auto all = (Words)x;
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words nan = all >> 16 | ((all & 0xffff) != 0 ? Words{} + 0x40 : Words{});
    return x != x ? nan : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  const Words size = all & 0x7fffffff;
  const Words normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Words subnormal = (Words)((Floats)size + 0.5F) - (Words)splat(0.5F);
  const Words nan = (size >> 13 & 0x7fff) | ((size & 0x1fff) != 0 ? Words{} + 0x200 : Words{});
  return (all >> 16 & 0x8000) | (size < 0x38800000   ? subnormal
                                 : size < 0x477ff000 ? normal
                                 : x != x            ? nan
                                                     : Words{} + 0x7c00);
}

INLINE Floats load(const int8_t* from) { return to_floats(integers_at(from)); }

/// It may change the bits of a NaN.
template <Half T>
INLINE Floats load(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(UINT16_MAX,
                                 _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#endif
  }
  return decode<T>((Words)integers_at(&from->bits));
}

/// The first `count` lanes, as for float32. It keeps the bits of a NaN.
template <class T>
  requires(sizeof(T) < 4)
INLINE Floats load(const T* from, int64_t count) {
  T few[kLanes] = {};
  if (count < kLanes) {
    if (count > 0) std::memcpy(few, from, count * sizeof(T));
    from = few;
  }
  const Floats x = load(from);
  if constexpr (std::is_same_v<T, Float16>) {
    if (lane_bits(x != x) != 0) [[unlikely]]
      return decode<T>((Words)integers_at(&from->bits));
  }
  return x;
}

#if defined(__AVX512F__)
INLINE __m256i to_float16(Floats x) {
  return _mm512_maskz_cvtps_ph(UINT16_MAX, x, _MM_FROUND_TO_NEAREST_INT);
}
#elif defined(__AVX2__)
INLINE __m128i to_float16(Floats x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#endif

template <Half T>
INLINE void store(T* to, Floats x) {
  if (lane_bits(x != x) != 0) [[unlikely]]
    return put_shorts(to, encode<T>(x));
  if constexpr (std::is_same_v<T, BFloat16>) {
    put_shorts(to, ((Words)x + 0x7fff + ((Words)x >> 16 & 1)) >> 16);
  } else {
#if defined(__AVX2__)
    const auto shorts = to_float16(x);
    std::memcpy(to, &shorts, sizeof shorts);
#else
    put_shorts(to, encode<T>(x));
#endif
  }
}

template <Half T>
INLINE void store(T* to, Floats x, int64_t count) {
  if (count >= kLanes) return store(to, x);
  T few[kLanes];
  store(few, x);
  if (count > 0) std::memcpy(to, few, count * sizeof(T));
}

/// The nearest number that `T` has.
template <Half T>
INLINE Floats nearest(Floats x) {
  if constexpr (std::is_same_v<T, BFloat16>)
    return x != x ? x : (Floats)(((Words)x + 0x7fff + ((Words)x >> 16 & 1)) & 0xffff0000);
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(UINT16_MAX, to_float16(x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(to_float16(x));
#else
  return decode<T>(encode<T>(x));
#endif
}

/// Converts one element, by way of float32.
template <class To, class From>
INLINE To element_as(From x) {
  if constexpr (std::is_same_v<From, To>) {
    return x;
  } else if constexpr (Half<From>) {
    return element_as<To>(float{decode<From>(Words{} + x.bits)[0]});
  } else if constexpr (Half<To>) {
    return {static_cast<uint16_t>(encode<To>(Floats{x})[0])};
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace lazuli::kernels::LAZULI_ISA
