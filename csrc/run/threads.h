#pragma once

namespace lazuli::run {

/// Sets how many threads ATen's kernels use when this thread calls them. Unlike
/// `at::set_num_threads`, it is cheap and leaves other threads alone.
void set_kernel_threads(int count);

/// Ends the OpenMP workers of this thread, if it has any; its next parallel kernel starts new ones.
/// With more workers than cores in the process, OpenMP puts all of them to sleep after each kernel,
/// and waking them takes longer than many kernels do.
void dismiss_kernel_threads();

}  // namespace lazuli::run
