#pragma once

#include <set>
#include <string>

#include "support/platform.h"

namespace lazuli {

enum class InstructionSet : uint8_t { kGeneric, kAvx2, kAvx512 };

/// What a plan is made for. Lowerings, kernels and the planner are given one, and read no setting.
struct Machine {
  Platform platform = Platform::kCpu;
  /// Values live in the plugin's buffers, which the host cannot touch.
  bool has_device_memory = false;
  int threads = 1;
  InstructionSet instruction_set = InstructionSet::kGeneric;
  /// The names in `LAZULI_DISABLE`.
  std::set<std::string, std::less<>> disabled;
  /// Whether StableHLO is to say which op and line each operation comes from.
  bool wants_locations = false;

  /// This process's, by its settings and this thread's count of workers.
  static Machine current();
};

}  // namespace lazuli
