#pragma once

#include "lower/op.h"

/// Reading and writing by index, for the lowerings that are built on it.
namespace lazuli::lower {

/// The last `count` entries of `shape`, and those before them.
Shape trailing(const Shape& shape, int64_t count);
Shape leading(const Shape& shape, int64_t count);
/// `shape` with its entry `dim` replaced by `sizes`.
Shape spliced(const Shape& shape, int64_t dim, const Shape& sizes);
/// `first`, `first + 1`, ..., `limit - 1`.
Shape dim_range(int64_t first, int64_t limit);

/// A 0-dim tensor as a vector of one element, which is how PyTorch indexes it.
Tensor at_least_1d(const Tensor& x);
/// Moves `count` adjacent dimensions so that they start at `to` instead of at `from`.
Tensor move_dims(const Tensor& x, int64_t from, int64_t to, int64_t count = 1);
/// `x` followed by dimensions of size one, up to this rank.
Tensor extend_rank(const Tensor& x, int64_t rank);

/// 0, 1, ..., `count - 1`, as int64.
Tensor positions(ir::Builder& builder, int64_t count);
/// Entry (`i`, `j`) is the position of element `j` of window `i`.
Tensor window_positions(ir::Builder& builder, int64_t count, int64_t size, int64_t stride,
                        int64_t dilation = 1);
/// For each element of a vector, the sum of those up to and including it.
Tensor running_total(const Tensor& x);

/// `index` as int64, which the op requires to lie in [0, `size`).
Tensor checked_index(Op& op, const Tensor& index, int64_t size);
/// The same where a negative index counts from the end.
Tensor wrapped_index(Op& op, const Tensor& index, int64_t size);

/// `x` indexed along `dim`, whose place the dimensions of `index` take.
Tensor take_along(const Tensor& x, int64_t dim, const Tensor& index);
/// The gradient of `take_along` for an `x` with `size` elements along `dim`. What belongs to an
/// index out of range is dropped.
Tensor sum_along(const Tensor& grad, int64_t dim, const Tensor& index, int64_t size);
/// One index per dimension, which together address what `torch.gather(x, dim, index)` reads.
Tensors element_indices(const Tensor& index, int64_t dim);
/// `torch.gather(x, dim, index)`.
Tensor pick_along(const Tensor& x, int64_t dim, const Tensor& index);
/// `ir::scatter` that adds.
Tensor scatter_sum(const Tensor& x, const Shape& dims, const Tensors& indices,
                   const Tensor& updates);

/// For a `Definition`: the op touches only the rows that it returns.
inline int64_t result_only(const Call& call) { return 2 * call.outputs[0].layout.bytes(); }

/// For a `Definition`: `index` counts along `dim` of `self`.
inline std::vector<IndexBound> index_along_dim(const Call& call) {
  if (!call.has_tensor("self") || !call.has_tensor("index")) return {};
  return {{call.find("index")->value, 0, call.operand("self").size(call.find("dim")->value)}};
}

}  // namespace lazuli::lower
