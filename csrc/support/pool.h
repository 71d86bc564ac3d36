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

struct Use {
  int64_t used, peak, limit;
};
Use use();

}  // namespace lazuli::pool
