#pragma once

#include "kernels/simd/halves.h"

/// Products of bytes. A vector of them is held as `Words`.
namespace lazuli::kernels::LAZULI_ISA {

using Shorts = Vector<int16_t>;

/// Multiplies unsigned bytes by signed ones, and adds each two. The sums must fit.
INLINE Shorts multiply_pairs(Words sizes, Words bytes) {
#if defined(__AVX512F__)
  return (Shorts)_mm512_maddubs_epi16((__m512i)sizes, (__m512i)bytes);
#elif defined(__AVX2__)
  return (Shorts)_mm256_maddubs_epi16((__m256i)sizes, (__m256i)bytes);
#else
  const auto a = (Vector<uint16_t>)sizes, b = (Vector<uint16_t>)bytes;
  return (Shorts)(a & 255) * ((Shorts)(b << 8) >> 8) + (Shorts)(a >> 8) * ((Shorts)b >> 8);
#endif
}

INLINE Integers add_pairs(Shorts x) {
#if defined(__AVX512F__)
  return (Integers)_mm512_madd_epi16((__m512i)x, _mm512_set1_epi16(1));
#elif defined(__AVX2__)
  return (Integers)_mm256_madd_epi16((__m256i)x, _mm256_set1_epi16(1));
#else
  return ((Integers)((Words)x << 16) >> 16) + ((Integers)x >> 16);
#endif
}

/// The sum of each four products of signed bytes. Only `a` may hold -128.
INLINE Integers multiply_fours(Words a, Words b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto sizes = _mm256_abs_epi8((__m256i)a),
             flipped = _mm256_sign_epi8((__m256i)b, (__m256i)a);
#else
  const auto is_negative = (Vector<int8_t>)a < 0;
  const auto x = (Vector<uint8_t>)a, y = (Vector<uint8_t>)b;
  const auto sizes = is_negative ? -x : x, flipped = is_negative ? -y : y;
#endif
  return add_pairs(multiply_pairs((Words)sizes, (Words)flipped));
}

/// Each lane must fit a signed byte.
INLINE void put_bytes(int8_t* to, Integers x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  const __m128i bytes = _mm_packs_epi16(shorts, shorts);
#else
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  const Bytes bytes = __builtin_convertvector(x, Bytes);
#endif
  std::memcpy(to, &bytes, kLanes);
}

}  // namespace lazuli::kernels::LAZULI_ISA
