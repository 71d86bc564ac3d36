// The folders below this one are compiled once per instruction set, each time into a namespace of
// its own.

#include "kernels/kernels.h"

namespace lazuli::kernels {

#define DECLARE_KERNELS(isa)                   \
  namespace isa {                              \
  Kernel prepare(const Call&, const Machine&); \
  Kernel prepare(const Loop&, const Machine&); \
  }

DECLARE_KERNELS(generic)
DECLARE_KERNELS(avx2)
DECLARE_KERNELS(avx512)

namespace {

template <class Work>
Kernel dispatch(const Work& work, const Machine& machine) {
#if defined(__x86_64__)
  if (machine.instruction_set == InstructionSet::kAvx512) return avx512::prepare(work, machine);
  if (machine.instruction_set == InstructionSet::kAvx2) return avx2::prepare(work, machine);
#endif
  return generic::prepare(work, machine);
}

}  // namespace

Kernel prepare(const Call& call, const Machine& machine) {
  return machine.disabled.contains("kernels") ? Kernel() : dispatch(call, machine);
}
Kernel prepare(const Loop& loop, const Machine& machine) { return dispatch(loop, machine); }

}  // namespace lazuli::kernels
