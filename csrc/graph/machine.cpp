#include "graph/machine.h"

#include <cstdlib>

#include "support/parallel.h"
#include "support/settings.h"

namespace lazuli {
namespace {

/// The widest that the CPU has, and that ATen's variable allows.
InstructionSet widest_instruction_set() {
#if defined(__x86_64__)
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable == nullptr ? "" : variable;
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool is_wide = limit != "avx2" && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return is_wide ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kGeneric;
}

}  // namespace

Machine Machine::current() {
  static const InstructionSet widest = widest_instruction_set();
  return {.platform = settings().platform,
          .has_device_memory = settings().device_memory,
          .threads = thread_count(),
          .instruction_set = widest,
          .disabled = settings().disabled,
          .wants_locations = settings().hlo_debug};
}

}  // namespace lazuli
