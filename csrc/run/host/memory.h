#pragma once

#include <c10/core/Storage.h>

#include <cstdint>

/// Host memory, aligned for XLA, from a pool. A step allocates what the step
/// before it freed, and reusing those blocks saves their page faults.
namespace lazuli::run {

/// Raises `c10::OutOfMemoryError` if it cannot be had.
c10::Storage allocate(int64_t bytes);
/// Zeroed memory, which is what a storage holds before its first write, under every plan.
c10::Storage allocate_zeros(int64_t bytes);
/// Raises the same if this machine could never hold that much.
void check_can_allocate(int64_t bytes);

/// While it lives, ATen's kernels allocate from the pool when this thread calls them.
class PooledKernels {
 public:
  PooledKernels();
  PooledKernels(const PooledKernels&) = delete;
  PooledKernels& operator=(const PooledKernels&) = delete;
  ~PooledKernels();

 private:
  bool was_pooled_;
};

}  // namespace lazuli::run
