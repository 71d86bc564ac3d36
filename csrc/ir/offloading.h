#pragma once

#include "ir/builder.h"

namespace lazuli::ir {

enum class Memory : uint8_t { kDevice, kHost };

/// XLA's `annotate_device_placement`. A function with one needs `settle_placements` to compile.
Tensor place(const Tensor& x, Memory memory);

/// XLA refuses to compute with what is on the host, or to return it. So this keeps a value there
/// only if it just comes back, and moves the placements to where XLA expects them: with no view in
/// between, and next to the write and the reads of a loop's stack. The others become copies. It
/// gives the number of values and stacks that are offloaded.
int64_t settle_placements(Function& function);

}  // namespace lazuli::ir
