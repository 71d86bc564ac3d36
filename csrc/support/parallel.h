#pragma once

#include <cstdint>
#include <functional>

/// Work on ATen's OpenMP threads. A pool of our own would compete with them for the cores.
namespace lazuli {

/// How many threads `run_in_parallel` has, when this thread calls it.
int thread_count();
/// Sets that, and the same for ATen's kernels. Unlike `at::set_num_threads`, it is cheap and leaves
/// other threads alone.
void set_thread_count(int count);

/// While it lives, that count is 1. The thread must not have retained its workers.
class OneThread {
 public:
  OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread();

 private:
  int threads_ = 1, mkl_threads_ = 0;
};

/// Calls `task(0)` to `task(count - 1)`, and raises the first exception once all have ended. Each
/// thread starts on its own run of tasks, so successive kernels find their data in the same cache.
/// No more threads are woken than there are tasks.
void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task);

/// From now on this thread's workers stay with it between calls of `run_in_parallel`. OpenMP ends
/// each parallel region by waiting for all of them, also for one that has lost its core to Python;
/// those that stay are waited for only if they have taken a task, and yield their core when idle.
void retain_workers();
/// Has them sleep until their next task, where OpenMP would have them spin.
void rest_workers();
/// Ends their present stay. Until then, ATen's own kernels get one thread.
void release_workers();

/// Ends the OpenMP workers of this thread, if it has any; its next parallel kernel starts new ones.
/// With more workers than cores in the process, OpenMP puts all of them to sleep after each kernel,
/// and waking them takes longer than many kernels do.
void dismiss_workers();

}  // namespace lazuli
