#pragma once

#include <cstddef>
#include <cstdint>

/// Host memory aligned for XLA. A step allocates what the step before it freed, and reusing those
/// blocks saves their page faults.
namespace lazuli::pool {

/// Raises `std::bad_alloc` if it cannot be had.
void* take(size_t bytes);
/// False if the block is not the pool's.
bool give_back(void* data);
/// Counts one program, and gives blocks that the last few dozen left unused back to the system.
void age();
/// Gives all unused blocks back.
void release_idle();

struct Use {
  int64_t used, peak, limit;
};
Use use();

/// What it has from the system, in use or not.
struct Reserve {
  int64_t bytes, peak;
};
Reserve reserve();
/// Both peaks start again from the present.
void reset_peaks();

}  // namespace lazuli::pool
