// `simd/` is compiled once per instruction set, each time into a namespace of its own.

#include <cstdlib>
#include <string_view>

#include "kernels/kernels.h"

namespace lazuli::kernels {

#define DECLARE_KERNELS(isa)   \
  namespace isa {              \
  Kernel prepare(const Call&); \
  Kernel prepare(const Loop&); \
  }

DECLARE_KERNELS(generic)
DECLARE_KERNELS(avx2)
DECLARE_KERNELS(avx512)

namespace {

/// The widest that the CPU has, and that ATen's variable allows.
template <class Work>
Kernel prepare_widest(const Work& work) {
#if defined(__x86_64__)
  static const char* const variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable == nullptr ? "" : variable;
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool is_wide = limit != "avx2" && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return is_wide ? avx512::prepare(work) : avx2::prepare(work);
  }
#endif
  return generic::prepare(work);
}

}  // namespace

Kernel prepare(const Call& call) { return prepare_widest(call); }
Kernel prepare(const Loop& loop) { return prepare_widest(loop); }

}  // namespace lazuli::kernels
