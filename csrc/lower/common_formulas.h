#pragma once

#include <limits>

#include "ir/reduction.h"

/// Formulas that lowerings of several families use.
namespace lazuli::lower {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// `x / divisor`, correctly rounded. XLA would multiply by a constant's reciprocal, and the mean of
/// 41 ones would not be 1.
ir::Tensor divide_exactly(const ir::Tensor& x, double divisor);

/// -1, 0 or 1; 0 for NaN.
ir::Tensor sign(const ir::Tensor& x);
/// Whether `x` is negative, or is -0.
ir::Tensor sign_bit(const ir::Tensor& x);
ir::Tensor copy_sign(const ir::Tensor& magnitude, const ir::Tensor& signed_value);
ir::Tensor is_infinite(const ir::Tensor& x);
ir::Tensor round_to_even(const ir::Tensor& x);
ir::Tensor truncate(const ir::Tensor& x);

ir::Tensor sigmoid(const ir::Tensor& x);
/// `log(exp(a) + exp(b))`, without overflow.
ir::Tensor log_add_exp(const ir::Tensor& a, const ir::Tensor& b);
/// `a + weight * (b - a)`, exact at both ends.
ir::Tensor interpolate(const ir::Tensor& a, const ir::Tensor& b, const ir::Tensor& weight);

/// The 32-bit words with these integer indices, of the stream that a uint64 `key` selects.
ir::Tensor random_words(const ir::Tensor& key, const ir::Tensor& index);
/// A bool for each word, which is true with the float64 probability `chance`.
ir::Tensor bernoulli(const ir::Tensor& words, const ir::Tensor& chance);

/// Whether `a` comes before `b` in ascending order, where NaN is last.
ir::Tensor sorts_before(const ir::Tensor& a, const ir::Tensor& b);
/// Each element's index along `dim`, as int64.
ir::Tensor positions(const ir::Tensor& x, int64_t dim);

}  // namespace lazuli::lower
