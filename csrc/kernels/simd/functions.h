#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/simd/vector.h"

/// Elementary functions, with relative errors below 5e-7. The coefficients are minimax fits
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

INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(-x)); }

INLINE Floats expm1(Floats x) { return x == 0 ? x : abs(x) < 0.34F ? small_expm1(x) : exp(x) - 1; }

INLINE Floats log(Floats x) {
  const Integers is_tiny = x < std::numeric_limits<float>::min();
  const Integers normal = bits(abs(is_tiny ? x * 0x1p24F : x));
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

/// x p(x²) / q(x²), for a function that eager rounds to 1 from `limit` on. It must not get there
/// sooner, or the logarithm of what is left would be infinite.
template <class Numerator, class Denominator>
INLINE Floats saturating(Floats x, float limit, Numerator p, Denominator q) {
  const Floats a = at_most(abs(x), splat(limit));
  return with_sign(a == limit ? splat(1) : at_most(a * p(a * a) / q(a * a), splat(1 - 0x1p-24F)),
                   x);
}

INLINE Floats tanh(Floats x) {
  return saturating(
      x, 9.0108404F,
      [](Floats s) {
        return polynomial(s, 1.33191724e-08F, 2.05835622e-05F, 0.00349403988F, 0.133797228F, 1.0F);
      },
      [](Floats s) {
        return polynomial(s, 7.76206321e-07F, 0.000328310125F, 0.0258710943F, 0.467130363F, 1.0F);
      });
}

INLINE Floats erf(Floats x) {
  return saturating(
      x, 3.9277344F,
      [](Floats s) {
        return polynomial(s, 2.0500911e-06F, 0.000284882932F, 0.00376561517F, 0.0527487211F,
                          0.190406397F, 1.12837911F);
      },
      [](Floats s) {
        return polynomial(s, 3.80917663e-05F, 0.00116253551F, 0.0149692129F, 0.114109084F,
                          0.50207603F, 1.0F);
      });
}

}  // namespace lazuli::kernels::LAZULI_ISA
