#pragma once

#include "ir/builder.h"

/// Ops that give the same elements another shape. Dimensions are non-negative. An op that would
/// change nothing emits nothing.
namespace lazuli::ir {

Tensor reshape(const Tensor& x, const Shape& shape);
inline Tensor flatten(const Tensor& x) { return reshape(x, {x.numel()}); }
Tensor unsqueeze(const Tensor& x, int64_t dim);
/// Dimension `i` of the result is dimension `order[i]` of `x`.
Tensor transpose(const Tensor& x, const Shape& order);
/// Broadcasts as NumPy does.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Dimension `i` of `x` becomes dimension `dims[i]` of `shape`.
Tensor broadcast_in_dim(const Tensor& x, const Shape& shape, const Shape& dims);
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Emits an op whose result has the dtype of its first operand.
Tensor emit_shaped(Opcode opcode, const Tensors& operands, const Shape& shape,
                   Attributes attributes = {});

}  // namespace lazuli::ir
