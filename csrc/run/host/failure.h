#pragma once

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <vector>

#include "support/thread.h"

namespace lazuli::run {

/// An op that raised, of which the user has not been told yet.
struct Failure {
  std::exception_ptr error;
  /// Who recorded the op. It alone hears of the error, and its writes alone are cancelled.
  ThreadId thread = kAnyThread;
  uint64_t clock = 0;   ///< how many ops were recorded before it
  uint64_t ticket = 0;  ///< of its job, once that is over
  /// The device itself has failed, for want of memory say. No op runs on the host in its place.
  bool is_of_device = false;

  bool concerns(ThreadId other) const { return thread == kAnyThread || thread == other; }
};

/// A region has found that one of its ops would raise. Run by itself, that op says why.
struct FailedCheck : std::runtime_error {
  FailedCheck() : std::runtime_error("An op was given data that it does not accept.") {}
};

/// The oldest first.
using Failures = std::vector<Failure>;

/// Null if there is none.
inline const Failure* failure_of(const Failures& failures, ThreadId thread) {
  const auto found =
      std::ranges::find_if(failures, [&](const Failure& each) { return each.concerns(thread); });
  return found == failures.end() ? nullptr : &*found;
}

}  // namespace lazuli::run
