#pragma once

namespace lazuli::run {

/// Sets how many threads ATen's kernels use when this thread calls them. Unlike
/// `at::set_num_threads`, it is cheap and leaves other threads alone.
void set_kernel_threads(int count);

}  // namespace lazuli::run
