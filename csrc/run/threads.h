#pragma once

#include <cstdint>
#include <functional>

namespace lazuli::run {

/// Sets how many threads ATen's kernels use when this thread calls them. Unlike
/// `at::set_num_threads`, it is cheap and leaves other threads alone.
void set_kernel_threads(int count);

/// Ends the OpenMP workers of this thread, if it has any; its next parallel kernel starts new ones.
/// With more workers than cores in the process, OpenMP puts all of them to sleep after each kernel,
/// and waking them takes longer than many kernels do.
void dismiss_kernel_threads();

/// Calls `task(0)` to `task(count - 1)` on ATen's threads. No task may raise.
void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace lazuli::run
