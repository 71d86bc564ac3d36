#pragma once

#include <ATen/core/Tensor.h>

namespace lazuli::record {

/// A CPU tensor with the present values of `tensor`, which must not be written. In host memory it
/// is no copy, and while it lives a write to `tensor` goes elsewhere.
at::Tensor read_only_on_host(const at::Tensor& tensor);

/// A copy on the CPU. If the step of `tensor` has been launched, it waits for no later one, and so
/// does not hear of an error there.
at::Tensor read_launched(const at::Tensor& tensor);

/// From now on `x.to(device)` gives `x` itself if the device is its own, named by its alias.
void spare_moves_to_alias();

}  // namespace lazuli::record
