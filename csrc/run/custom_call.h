#pragma once

namespace lazuli::run {

/// While it lives, a custom call on this thread only gives tensors like its results. Its target
/// may have effects, or trust its data, and so must not see what a probe has made up.
class SkippedCustomCalls {
 public:
  SkippedCustomCalls();
  SkippedCustomCalls(const SkippedCustomCalls&) = delete;
  SkippedCustomCalls& operator=(const SkippedCustomCalls&) = delete;
  ~SkippedCustomCalls();
};

}  // namespace lazuli::run
