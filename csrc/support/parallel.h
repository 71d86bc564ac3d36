#pragma once

#include <cstdint>
#include <functional>

/// Work on ATen's OpenMP threads. A pool of our own would compete with them for the cores.
namespace lazuli {

/// A symbol of a library that torch brings along; null in a build of torch without it. Linking to
/// OpenMP instead could load a second copy.
void* find_in_torch(const char* name);

/// How many threads `run_in_parallel` has, when this thread calls it.
int thread_count();

/// Calls `task(0)` to `task(count - 1)`, and raises the first exception once all have ended. Each
/// thread starts on its own run of tasks, so successive kernels find their data in the same cache.
void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task);

/// From now on this thread's workers stay with it between calls of `run_in_parallel`. OpenMP ends
/// each parallel region by waiting for all of them, also for one that has lost its core to Python;
/// those that stay are waited for only if they have taken a task, and yield their core when idle.
void retain_workers();
/// Has them sleep until their next task, where OpenMP would have them spin.
void rest_workers();
/// Ends their present stay. Until then, ATen's own kernels get one thread.
void release_workers();

}  // namespace lazuli
