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
  /// The regions that were not waited for, and so have not been timed, as if they were one.
  plan::Instruction untimed{.region = 0};

  // A job that is a chain of regions does not wait for its checks either.

  /// A bool on the devices: whether all checks so far have passed, those of earlier flights too.
  c10::Storage gate;
  /// The same after this one's last, if it has any, and its copy on the host once it is `done`.
  c10::Storage verdict;
  std::unique_ptr<bool> has_passed;
  /// Each input that was donated, and the output that holds its contents if a check has failed.
  std::vector<std::pair<ValueId, ValueId>> heirs;

  /// The numbers of the last region, on the devices. The next often has the same.
  std::vector<int64_t> numbers;
  std::vector<c10::Storage> uploaded_numbers;
};

}  // namespace lazuli::run
