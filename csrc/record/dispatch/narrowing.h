#pragma once

#include <ATen/core/Tensor.h>

/// `XLA_USE_BF16` and `XLA_DOWNCAST_BF16`: tensors keep their dtype and size, but hold only values
/// that a narrower dtype has.
namespace lazuli::record {

/// The dtypes to which float32 and float64 values are rounded from now on.
void set_narrowing(at::ScalarType for_float32, at::ScalarType for_float64);

/// Rounds a tensor that has just been written, on the device or on its way there.
void narrow(const at::Tensor& tensor);

}  // namespace lazuli::record
