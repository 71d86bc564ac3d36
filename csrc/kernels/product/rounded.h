#pragma once

#include "kernels/product/weights.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

/// The product of `lazuli::quantized_linear` with `rounds_input`, which multiplies bytes: see
/// `run/ops/quantized.cpp`. `a` has `m` contiguous rows. The scales are float16.
void multiply_rounded(Input a, int64_t m, const Slot& codes, const Slot& scales,
                      const Arguments& in, const Finish& finish);

}  // namespace lazuli::kernels::LAZULI_ISA
