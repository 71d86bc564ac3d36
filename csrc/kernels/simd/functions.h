#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/simd/vector.h"

/// Elementary functions, to within three units in the last place. The coefficients are minimax fits
/// over the intervals named.
namespace lazuli::kernels::LAZULI_ISA {

INLINE Integers bits(Floats x) { return std::bit_cast<Integers>(x); }
INLINE Floats from_bits(Integers x) { return std::bit_cast<Floats>(x); }

INLINE Floats abs(Floats x) { return from_bits(bits(x) & INT32_MAX); }
/// `magnitude` must not be negative.
INLINE Floats with_sign(Floats magnitude, Floats sign) {
  return from_bits(bits(magnitude) | (bits(sign) & INT32_MIN));
}

/// A NaN in `x` stays.
INLINE Floats at_least(Floats x, Floats low) { return x < low ? low : x; }
INLINE Floats at_most(Floats x, Floats high) { return x > high ? high : x; }

INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(UINT16_MAX, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  return Floats{std::sqrt(x[0]), std::sqrt(x[1]), std::sqrt(x[2]), std::sqrt(x[3])};
#endif
}

/// The highest power comes first.
template <class... Rest>
INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats y = splat(first);
  ((y = y * x + rest), ...);
  return y;
}

/// ln 2, in a part whose multiples are exact and the rest.
constexpr float kLn2High = 355.0F / 512;
constexpr float kLn2Low = static_cast<float>(std::numbers::ln2 - 355.0 / 512);

/// For |x| up to ln 2 / 2.
INLINE Floats small_expm1(Floats x) {
  return x +
         x * x * polynomial(x, 0.00139475777F, 0.00836724788F, 0.0416662656F, 0.166665375F, 0.5F);
}

INLINE Floats exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  // A product that underflows is slow on some CPUs, and masked scores would make many.
  const Integers vanishes = x < -104.0F;
  x = at_most(vanishes ? Floats{} : x, splat(89));
  const Floats shifted = x * std::numbers::log2e_v<float> + kRounder;
  const Floats n = shifted - kRounder;
  const Floats y = 1 + small_expm1(x - n * kLn2High - n * kLn2Low);
#if defined(__AVX512F__)
  return vanishes ? Floats{} : (Floats)_mm512_maskz_scalef_ps(UINT16_MAX, y, n);
#else
  const Integers power = bits(shifted) - bits(splat(kRounder));
  const auto two_to = [](Integers p) { return from_bits((p + 127) << 23); };
  return vanishes ? Floats{} : y * two_to(power >> 1) * two_to(power - (power >> 1));
#endif
}

INLINE Floats expm1(Floats x) { return abs(x) < 0.34F ? small_expm1(x) : exp(x) - 1; }

INLINE Floats log(Floats x) {
  const Integers is_tiny = x < std::numeric_limits<float>::min();
  const Integers normal = bits(is_tiny ? x * 0x1p24F : x);
  // x = m 2^n, with m between the roots of 1/2 and of 2; then ln m = 2 atanh s.
  const Integers power = (normal - bits(splat(std::numbers::sqrt2_v<float> / 2))) >> 23;
  const Floats m = from_bits(normal - (power << 23));
  const Floats n = __builtin_convertvector(is_tiny ? power - 24 : power, Floats);
  const Floats s = (m - 1) / (m + 1);
  const Floats tail = s * s * s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  const Floats y = n * kLn2High + (2 * s + (tail + n * kLn2Low));
  const Floats special = x == 0 ? splat(-kInfinity) : x < 0 ? splat(NAN) : x;
  return (x > 0) & (x < kInfinity) ? y : special;
}

INLINE Floats log1p(Floats x) {
  const Floats u = 1 + x;
  // The quotient undoes the rounding of u.
  return (u == 1) | (x == kInfinity) ? x : log(u) * (x / (u - 1));
}

INLINE Floats tanh(Floats x) {
  const Floats a = abs(x);
  const Floats s = a * a;
  const Floats near = polynomial(s, -0.00590580795F, 0.0208053291F, -0.0537866652F, 0.133319587F,
                                 -0.333332986F);  // up to 0.6
  return with_sign(a < 0.6F ? a + a * s * near : 1 - 2 / (exp(a + a) + 1), x);
}

INLINE Floats erf(Floats x) {
  const Floats a = at_most(abs(x), splat(4));
  const Floats near = polynomial(a * a, 7.88909674e-05F, -0.000802083465F, 0.00518953474F,
                                 -0.0268544443F, 0.112836003F, -0.37612626F, 1.12837911F);
  const Floats log_erfc = polynomial(a, 0.000133306981F, -0.00240432424F, 0.019594036F,
                                     -0.0983078852F, -0.643762469F, -1.12366867F, -0.001189481F);
  return with_sign(a < 1 ? a * near : 1 - exp(log_erfc), x);  // up to 1, and from 1 to 4
}

}  // namespace lazuli::kernels::LAZULI_ISA
