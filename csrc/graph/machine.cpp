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

NarrowProducts narrow_products_with([[maybe_unused]] InstructionSet widest) {
  if (settings().disabled.contains("narrow_products")) return NarrowProducts::kNothing;
#if defined(__x86_64__)
  if (widest != InstructionSet::kAvx512 || !__builtin_cpu_supports("avx512bf16"))
    return NarrowProducts::kNothing;
  if (!__builtin_cpu_supports("amx-bf16")) return NarrowProducts::kDotProducts;
#endif
  return NarrowProducts::kMatrixUnits;
}

}  // namespace

Machine Machine::current() {
  static const InstructionSet widest = widest_instruction_set();
  return {.platform = settings().platform,
          .has_device_memory = settings().device_memory,
          .threads = thread_count(),
          .instruction_set = widest,
          .narrow_products = narrow_products_with(widest),
          .disabled = settings().disabled,
          .wants_locations = settings().hlo_debug};
}

}  // namespace lazuli
