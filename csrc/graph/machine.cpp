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
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
    const bool is_wide = limit != "avx2" && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return is_wide ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kGeneric;
}

LibraryProducts library_products_with([[maybe_unused]] InstructionSet widest) {
  if (settings().disabled.contains("library_products")) return LibraryProducts::kNothing;
#if defined(__x86_64__)
  if (widest != InstructionSet::kAvx512 || !__builtin_cpu_supports("avx512bf16"))
    return LibraryProducts::kNothing;
  return __builtin_cpu_supports("amx-bf16") ? LibraryProducts::kMatrixUnits
                                            : LibraryProducts::kDotProducts;
#else
  return LibraryProducts::kEverything;
#endif
}

}  // namespace

Machine Machine::current() {
  static const InstructionSet widest = widest_instruction_set();
  return {.platform = settings().platform,
          .has_device_memory = settings().device_memory,
          .threads = thread_count(),
          .instruction_set = widest,
          .library_products = library_products_with(widest),
          .disabled = settings().disabled,
          // XLA chooses shardings, and overlaps collectives, only within one program.
          .cuts_repeats = !settings().spmd && !settings().disabled.contains("repeats"),
          .wants_locations = settings().hlo_debug};
}

}  // namespace lazuli
