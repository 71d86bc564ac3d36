#pragma once

#include "record/predict/op_info.h"

namespace lazuli::record {

enum class Masks : uint8_t {
  kNone,      ///< all indices are integers
  kNeedData,  ///< how many elements they select is known only from their values
  kApplied,   ///< the op was `x[mask] = number`, and the stack now holds its result
};

/// Moves the CPU tensors in an op's list of indices to the device, and deals with masks.
Masks prepare_indices(const OpInfo& info, torch::jit::Stack& stack);

}  // namespace lazuli::record
