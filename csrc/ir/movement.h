#pragma once

#include "ir/elementwise.h"

/// Ops that move elements without computing. Dimensions are non-negative. An op that would change
/// nothing emits nothing.
namespace lazuli::ir {

Tensor reverse(const Tensor& x, const Shape& dims);
Tensor concatenate(const Tensors& parts, int64_t dim);

/// Empty `steps` means ones.
Tensor slice(const Tensor& x, const Shape& starts, const Shape& limits, const Shape& steps = {});
Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length);
/// `low` and `high` may be negative. Empty `interior` means zeros.
Tensor pad(const Tensor& x, const Operand& fill, const Shape& low, const Shape& high,
           const Shape& interior = {});
/// `starts` are 0-dim integers of one dtype.
Tensor dynamic_slice(const Tensor& x, const Tensors& starts, const Shape& sizes);
Tensor dynamic_update_slice(const Tensor& x, const Tensor& update, const Tensors& starts);

/// Combines the old element with the new one.
using Combine = std::function<Tensor(const Tensor&, const Tensor&)>;

/// `x` indexed along `dims` by `indices`, which broadcast together. The result's dimensions are
/// those of the indices, then the remaining ones of `x`. Indices out of range are clamped.
Tensor gather(const Tensor& x, const Shape& dims, const Tensors& indices);
/// `torch.gather(x, dim, index)`. Unlike with `gather`, the other dimensions can stay cut.
Tensor gather_along(const Tensor& x, int64_t dim, const Tensor& index);
/// The inverse of `gather`: `updates` has the shape that it would give. Without `combine` the new
/// element wins. Updates whose index is out of range are dropped.
Tensor scatter(const Tensor& x, const Shape& dims, const Tensors& indices, const Tensor& updates,
               const Combine& combine = {});
/// The inverse of `gather_along`, for an `index` that has the shape of `x` outside `dim`.
Tensor scatter_along(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& updates,
                     const Combine& combine = {});

}  // namespace lazuli::ir
