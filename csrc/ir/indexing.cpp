// The ops of movement.h that take their positions from a tensor.

#include <algorithm>
#include <limits>

#include "ir/dims.h"
#include "ir/movement.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

Shape sorted(Shape dims) {
  std::ranges::sort(dims);
  return dims;
}

/// What `gather` and `scatter` both have to tell XLA.
struct Addressing {
  Tensor indices;     ///< broadcast together, and stacked along a new last dimension
  Shape shape;        ///< of the elements addressed
  Shape window_dims;  ///< the dimensions of `shape` that come from the indexed tensor

  Addressing(const Tensor& x, const Shape& dims, const Tensors& parts) {
    expect(!dims.empty() && dims.size() == parts.size(), "each dimension needs one index");
    DType dtype = DType::kI32;
    for (const Tensor& part : parts) {
      shape = broadcast_shapes(shape, part.shape());
      if (part.dtype() != DType::kI32) dtype = DType::kI64;
    }
    const int64_t rank = std::ssize(shape);
    Tensors columns;
    for (const Tensor& part : parts) {
      columns.push_back(unsqueeze(broadcast_to(convert(part, dtype), shape), rank));
    }
    indices = concatenate(columns, rank);
    for (const int64_t dim : other_dims(x.rank(), dims)) {
      window_dims.push_back(std::ssize(shape));
      shape.push_back(x.size(dim));
    }
  }
};

/// `batch` has the dimensions that `x` and the indices share.
Tensor emit_gather(const Tensor& x, const Shape& dims, const Shape& batch,
                   const Addressing& where) {
  Shape sizes = x.shape();
  for (const int64_t dim : dims) sizes[dim] = 1;
  for (const int64_t dim : batch) sizes[dim] = 1;
  Record numbers{"gather",
                 {{"offset_dims", where.window_dims}, {"collapsed_slice_dims", sorted(dims)}}};
  if (!batch.empty()) {
    numbers.fields.push_back({"operand_batching_dims", batch});
    numbers.fields.push_back({"start_indices_batching_dims", batch});
  }
  numbers.fields.push_back({"start_index_map", dims});
  numbers.fields.push_back({"index_vector_dim", where.indices.rank() - 1});
  // Along a cut, each device would mask what it does not hold. The partitioner mixes the masks up.
  return x.builder().emit("stablehlo.gather", {keep_whole(x, dims), where.indices},
                          {{x.dtype(), where.shape}},
                          {{"dimension_numbers", numbers}, {"slice_sizes", sizes}})[0];
}

/// Those of `dims` that the devices could cut unevenly.
Shape maybe_uneven(const Tensor& x, Shape dims) {
  std::erase_if(dims, [&](int64_t dim) { return x.size(dim) % x.builder().partitions == 0; });
  return dims;
}

/// A scatter's operands, as the partitioner can take them. It mistakes the padding of an uneven cut
/// for data, and aborts on making that for indices other than int32.
Tensors partitionable(const Tensor& x, const Shape& dims, Tensor indices, const Tensor& updates) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (std::ranges::max(x.shape()) <= kLargest) {
    indices = convert(clamp(convert(indices, DType::kI64), -1, kLargest), DType::kI32);
  }
  const Shape uneven = maybe_uneven(indices, other_dims(indices.rank() - 1, {}));
  return {keep_whole(x, maybe_uneven(x, dims)),
          keep_whole(indices, maybe_uneven(indices, other_dims(indices.rank(), {}))),
          keep_whole(updates, uneven)};
}

/// `batch` has the dimensions that `x` and the indices share.
Tensor emit_scatter(const Tensor& x, const Shape& dims, const Shape& batch, const Addressing& where,
                    const Tensor& updates, const Combine& combine) {
  expect(updates.type() == Type{x.dtype(), where.shape}, "a scatter's updates have the wrong type");
  if (x.numel() == 0 || updates.numel() == 0) return x;
  const auto merge = [&](const Tensors& pair) -> Tensors {
    return {combine ? combine(pair[0], pair[1]) : pair[1]};
  };
  const Type element{x.dtype(), {}};
  Record numbers{
      "scatter",
      {{"update_window_dims", where.window_dims}, {"inserted_window_dims", sorted(dims)}}};
  if (!batch.empty()) {
    numbers.fields.push_back({"input_batching_dims", batch});
    numbers.fields.push_back({"scatter_indices_batching_dims", batch});
  }
  numbers.fields.push_back({"scatter_dims_to_operand_dims", dims});
  numbers.fields.push_back({"index_vector_dim", where.indices.rank() - 1});
  const Tensor result =
      x.builder().emit("stablehlo.scatter",
                       x.builder().is_partitioned() ? partitionable(x, dims, where.indices, updates)
                                                    : Tensors{x, where.indices, updates},
                       {x.type()}, {{"scatter_dimension_numbers", numbers}},
                       {x.builder().region({element, element}, merge)})[0];
  return keep_whole(result, maybe_uneven(x, dims));
}

}  // namespace

Tensor gather(const Tensor& x, const Shape& dims, const Tensors& indices) {
  if (dims.empty()) return x;
  Addressing where(x, dims, indices);
  if (x.numel() == 0 || where.indices.numel() == 0) {
    return full(x.builder(), {x.dtype(), where.shape}, 0);
  }
  // The partitioner fails to cut a result along both its indices and its window. The batch is
  // likely to be in the indices if they select along the first dimension, and in the window if not.
  if (std::ranges::min(dims) == 0) {
    return keep_whole(emit_gather(x, dims, {}, where), where.window_dims);
  }
  where.indices = keep_whole(where.indices, other_dims(where.indices.rank(), {}));
  return keep_whole(emit_gather(x, dims, {}, where),
                    other_dims(std::ssize(where.shape), where.window_dims));
}

Tensor gather_along(const Tensor& x, int64_t dim, const Tensor& index) {
  if (x.numel() == 0 || index.numel() == 0) return full(x.builder(), {x.dtype(), index.shape()}, 0);
  const Shape batch = other_dims(x.rank(), {dim});
  Tensor read = x;
  for (const int64_t d : batch) read = narrow(read, d, 0, index.size(d));
  Addressing where(read, {dim}, {index});
  where.shape = index.shape();
  where.window_dims = {};
  return emit_gather(read, {dim}, batch, where);
}

Tensor scatter(const Tensor& x, const Shape& dims, const Tensors& indices, const Tensor& updates,
               const Combine& combine) {
  if (dims.empty()) return combine ? combine(x, updates) : updates;
  return emit_scatter(x, dims, {}, Addressing(x, dims, indices), updates, combine);
}

Tensor scatter_along(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& updates,
                     const Combine& combine) {
  Addressing where(x, {dim}, {index});
  where.shape = index.shape();
  where.window_dims = {};
  // As with a gather, the partitioner is wrong if it cuts both `dim` and a batch.
  where.indices = keep_whole(where.indices, {dim});
  return keep_whole(emit_scatter(keep_whole(x, {dim}), {dim}, other_dims(x.rank(), {dim}), where,
                                 keep_whole(updates, {dim}), combine),
                    {dim});
}

}  // namespace lazuli::ir
