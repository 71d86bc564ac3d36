#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "plan/base/program.h"
#include "run/device/array.h"

namespace lazuli::run {

/// What a job has given the devices and has not waited for.
struct Flight {
  pjrt::Completion done;
  /// The regions that were not waited for, and so have not been timed.
  std::vector<const plan::Instruction*> regions;

  // A job that is one region does not wait for its checks either.

  /// A bool on the devices: whether the checks of all earlier flights have passed.
  c10::Storage gate;
  /// The same with this one's, if it has any, and its copy on the host once it is `done`.
  c10::Storage verdict;
  std::unique_ptr<bool> has_passed;
  /// Each input that was donated, and the output that holds its contents if a check has failed.
  std::vector<std::pair<ValueId, ValueId>> heirs;
};

}  // namespace lazuli::run
