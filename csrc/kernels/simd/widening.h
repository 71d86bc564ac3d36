#pragma once

#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

/// A kernel for a call on 16-bit floats, which runs the one that `make` gives for float32 on
/// widened copies, and rounds its results. Empty if there is no such kernel.
Kernel widened(const Call& call, const Machine& machine, Kernel (*make)(const Site&),
               std::optional<Packing>& packing);

}  // namespace lazuli::kernels::LAZULI_ISA
