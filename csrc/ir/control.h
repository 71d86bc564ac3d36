#pragma once

#include "ir/builder.h"

namespace lazuli::ir {

using LoopBody = std::function<Tensors(const Tensor&, const Tensors&)>;

/// Calls `body(i, state)` for each 0-dim int64 `i` below `count`, in a `while` loop, and gives the
/// last state. The body may use values from outside.
Tensors repeat(int64_t count, const Tensors& state, const LoopBody& body);
/// The same for as long as `goes_on(i, state)`, a 0-dim bool, holds.
Tensors repeat_while(const std::function<Tensor(const Tensor&, const Tensors&)>& goes_on,
                     const Tensors& state, const LoopBody& body);

/// What one of the functions gives, in a `case`. Only that one runs.
Tensors branch(const Tensor& predicate, const std::function<Tensors()>& if_true,
               const std::function<Tensors()>& if_false);

/// `stack[index]`, for a 0-dim int64.
Tensor row_at(const Tensor& stack, const Tensor& index);
/// `stack`, with `row` in that place. The row must not be computed from the stack.
Tensor with_row(const Tensor& stack, const Tensor& index, const Tensor& row);

// XLA makes a kernel for each part of a stack that it knows the place of. These two hide the
// places, so that one kernel serves for all.

Tensor take_row(const Tensor& stack, int64_t index);
/// `concatenate(parts, 0)`
Tensor join_rows(const Tensors& parts);

}  // namespace lazuli::ir
