#pragma once

#include <memory>

#include "kernels/product/weights.h"
#include "kernels/simd/site.h"

/// Weights of 8 and 4 bits, with a scale for each group of them. All tensors are contiguous.
namespace lazuli::kernels::LAZULI_ISA {

/// Those of `lazuli::quantized_linear`: see `run/ops/quantized.cpp`.
std::unique_ptr<Weights> grouped_weights(const Slot& codes, const Slot& scales,
                                         const Arguments& in);

/// Whether `_convert_weight_to_int4pack_for_cpu` lays so many columns out as `int4_blocks` reads
/// them. That depends on the instruction set that ATen has chosen.
bool reads_int4_blocks(int64_t width);
std::unique_ptr<Weights> int4_blocks(const Slot& codes, const Slot& scales_and_zeros,
                                     const Arguments& in);

}  // namespace lazuli::kernels::LAZULI_ISA
