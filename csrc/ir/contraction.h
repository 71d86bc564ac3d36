#pragma once

#include "ir/reduction.h"

/// Sums of products, as the builder's `products` say. Both operands have one dtype.
namespace lazuli::ir {

/// Dimensions of the left operand, and those of the right one that they are paired with.
struct Pairing {
  Shape left{};
  Shape right{};
};

/// A float32 in the dtype that products may round it to.
Tensor as_factor(const Tensor& x);

/// What a product of 16-bit factors gives. Either way it sums in float32.
enum class Sums : uint8_t {
  kWide,
  /// The factors' dtype on a GPU, where cuBLAS would else write twice the bytes. Not where devices
  /// may add up parts of it.
  kRounded,
};

/// The result has the `batch` dimensions, then the free ones of `a`, then the free ones of `b`.
Tensor dot_general(const Tensor& a, const Tensor& b, const Pairing& contracted,
                   const Pairing& batch = {}, Sums sums = Sums::kWide);
/// The matrix product over the last two dimensions. The leading ones must be equal.
Tensor matmul(const Tensor& a, const Tensor& b, Sums sums = Sums::kWide);

/// Slides `kernel` (output channels, input channels, space...) over `x` (batch, channels,
/// space...). `window` has one entry per spatial dimension, and its sizes are not used. Each of the
/// `groups` parts of the output channels sees its own part of the channels of `x`, and each of
/// `batch_groups` parts its own part of the batch. Both are factors already, and the result has
/// their `math_type`.
Tensor convolution(const Tensor& x, const Tensor& kernel, const Window& window, int64_t groups = 1,
                   int64_t batch_groups = 1);

}  // namespace lazuli::ir
