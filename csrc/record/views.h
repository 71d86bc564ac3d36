#pragma once

#include <ATen/core/Tensor.h>

namespace lazuli::record {

/// Gives a tensor these sizes and strides, growing its storage if need be.
void resize(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

}  // namespace lazuli::record
