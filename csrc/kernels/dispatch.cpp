// The folders below this one are compiled once per instruction set, each time into a namespace of
// its own.

#include "kernels/kernels.h"

namespace lazuli::kernels {

#define DECLARE_KERNELS(isa)                                            \
  namespace isa {                                                       \
  Kernel prepare(const Call&, const Machine&, std::optional<Packing>*); \
  Kernel prepare(const Copy&, const Machine&);                          \
  Kernel prepare(const Loop&, const Machine&);                          \
  }

DECLARE_KERNELS(generic)
DECLARE_KERNELS(avx2)
DECLARE_KERNELS(avx512)

namespace {

template <class Work, class... More>
Kernel dispatch(const Work& work, const Machine& machine, More... more) {
#if defined(__x86_64__)
  if (machine.instruction_set == InstructionSet::kAvx512)
    return avx512::prepare(work, machine, more...);
  if (machine.instruction_set == InstructionSet::kAvx2)
    return avx2::prepare(work, machine, more...);
#endif
  return generic::prepare(work, machine, more...);
}

}  // namespace

Kernel prepare(const Call& call, const Machine& machine, std::optional<Packing>* packing) {
  return machine.disabled.contains("kernels") ? Kernel() : dispatch(call, machine, packing);
}
Kernel prepare(const Copy& copy, const Machine& machine) { return dispatch(copy, machine); }
Kernel prepare(const Loop& loop, const Machine& machine) { return dispatch(loop, machine); }

}  // namespace lazuli::kernels
