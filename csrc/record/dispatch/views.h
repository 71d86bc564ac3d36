#pragma once

#include <ATen/core/Tensor.h>

namespace lazuli::record {

/// Gives a storage this size, keeping as much as fits of what it holds.
void resize_storage(const c10::Storage& storage, size_t bytes);

/// Gives a tensor these sizes and strides, growing its storage if need be.
void resize(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

}  // namespace lazuli::record
