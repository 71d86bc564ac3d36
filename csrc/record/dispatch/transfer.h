#pragma once

#include <ATen/core/Tensor.h>

namespace lazuli::record {

/// A CPU tensor with the present values of `tensor`, which must not be written. In host memory it
/// is no copy, and while it lives a write to `tensor` goes elsewhere.
at::Tensor read_only_on_host(const at::Tensor& tensor);

}  // namespace lazuli::record
