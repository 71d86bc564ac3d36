#pragma once

#include "ir/builder.h"

namespace lazuli::ir {

/// Calls `body(i, state)` for each 0-dim int64 `i` below `count`, in a `while` loop, and gives the
/// last state. The body may use values from outside.
Tensors repeat(int64_t count, const Tensors& state,
               const std::function<Tensors(const Tensor&, const Tensors&)>& body);

}  // namespace lazuli::ir
