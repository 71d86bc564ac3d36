#pragma once

#include <limits>

#include "hlo/reduction.h"

/// Formulas that lowerings of several families use.
namespace lazuli::lower {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// `x / divisor`, correctly rounded. XLA would multiply by a constant's reciprocal, and the mean of
/// 41 ones would not be 1.
hlo::Tensor divide_exactly(const hlo::Tensor& x, double divisor);

/// -1, 0 or 1; 0 for NaN.
hlo::Tensor sign(const hlo::Tensor& x);
/// Whether `x` is negative, or is -0.
hlo::Tensor sign_bit(const hlo::Tensor& x);
hlo::Tensor copy_sign(const hlo::Tensor& magnitude, const hlo::Tensor& signed_value);
hlo::Tensor is_infinite(const hlo::Tensor& x);
hlo::Tensor round_to_even(const hlo::Tensor& x);
hlo::Tensor truncate(const hlo::Tensor& x);

hlo::Tensor sigmoid(const hlo::Tensor& x);
/// `log(exp(a) + exp(b))`, without overflow.
hlo::Tensor log_add_exp(const hlo::Tensor& a, const hlo::Tensor& b);
/// `a + weight * (b - a)`, exact at both ends.
hlo::Tensor interpolate(const hlo::Tensor& a, const hlo::Tensor& b, const hlo::Tensor& weight);

/// Whether `a` comes before `b` in ascending order, where NaN is last.
hlo::Tensor sorts_before(const hlo::Tensor& a, const hlo::Tensor& b);
/// Each element's index along `dim`, as int64.
hlo::Tensor positions(const hlo::Tensor& x, int64_t dim);

}  // namespace lazuli::lower
