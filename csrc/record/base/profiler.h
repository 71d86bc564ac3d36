#pragma once

#include <optional>

#include "support/timeline.h"

/// The two ways between the device and PyTorch's profiling machinery.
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
