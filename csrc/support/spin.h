#pragma once

#include <sched.h>

#include "support/clock.h"

namespace lazuli {

/// Polls for at most so many seconds, and says whether `is_done` came true. Sleeping and being
/// woken takes tens of microseconds. Any other thread that wants this core meanwhile gets it.
template <class Condition>
bool spin_until(Condition is_done, double seconds) {
  constexpr double kBetweenYields = 5e-6;
  if (is_done()) return true;
  const double start = now();
  for (double time = start, yielded = start; !is_done(); time = now()) {
    if (time > start + seconds) return false;
    if (time > yielded + kBetweenYields) {
      sched_yield();
      yielded = now();
    }
  }
  return true;
}

}  // namespace lazuli
