#pragma once

#include <optional>

#include "support/timeline.h"

/// Passes PyTorch's `record_function` ranges to our timeline, and our executor's spans to
/// `torch.profiler`.
namespace lazuli::record {

/// From now on the ranges of `record_function` are spans of the timeline, and those around a
/// `DataLoader`'s batches count as waits for the loader.
void follow_annotations();

/// If `torch.profiler` is on in this thread, `report` gives it what other threads have finished
/// since this was made. The profiler takes events only from its own thread, until it stops.
class ProfiledLaunch {
 public:
  ProfiledLaunch();

  bool is_on() const { return recording_.has_value(); }
  void report();

 private:
  std::optional<timeline::Recording> recording_;
  double start_ = 0;
};

}  // namespace lazuli::record
