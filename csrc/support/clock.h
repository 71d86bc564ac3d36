#pragma once

#include <chrono>

namespace lazuli {

/// Seconds on the clock of Python's `time.monotonic()`. It is for reports, and decides nothing.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace lazuli
