// Advanced indexing, and the other ops that read or overwrite by index.

#include "ir/dims.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

std::vector<IndexBound> signed_index_along_dim(const Call& call) {
  std::vector<IndexBound> bounds = index_along_dim(call);
  for (IndexBound& bound : bounds) bound.begin = -bound.end;
  return bounds;
}

std::vector<IndexBound> subscript_bounds(const Call& call) {
  if (!call.has_tensor("self")) return {};
  const std::vector<Argument>& indices = call.find("indices")->items;
  std::vector<IndexBound> bounds;
  for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
    if (indices[dim].is_number()) return {};
    const int64_t size = call.operand("self").size(dim);
    if (indices[dim].kind == Argument::Kind::kTensor)
      bounds.push_back({indices[dim].value, -size, size});
  }
  return bounds;
}

/// The `indices` argument of `x[...]`, checked.
struct Subscript {
  Subscript(Op& op, const Tensor& x) {
    const Tensors given = op.tensors("indices");
    for (int64_t dim = 0; dim < std::ssize(given); ++dim) {
      if (!given[dim]) continue;
      if (!is_signed_integer(given[dim].dtype())) throw Unsupported("a mask as an index");
      dims.push_back(dim);
      indices.push_back(wrapped_index(op, given[dim], x.size(dim)));
      shape = broadcast_shapes(shape, given[dim].shape());
    }
    if (!dims.empty() && dims.back() - dims.front() + 1 == std::ssize(dims)) place = dims.front();
  }

  Shape dims;
  Tensors indices;
  Shape shape;        ///< of the indices, broadcast together
  int64_t place = 0;  ///< of `shape` in `x[...]`: that of `dims` if they are adjacent, else first
};

Results read_subscript(Op& op) {
  const Tensor x = op.tensor("self");
  const Subscript at(op, x);
  return move_dims(gather(x, at.dims, at.indices), 0, at.place, std::ssize(at.shape));
}

/// Stores or adds `updates`, as the op's `accumulate` says.
Tensor put(Op& op, const Tensor& x, const Shape& dims, const Tensors& indices,
           const Tensor& updates) {
  if (!op.flag("accumulate")) return scatter(x, dims, indices, updates);
  const DType dtype = math_type(x.dtype());
  return scatter_sum(convert(x, dtype), dims, indices, convert(updates, dtype));
}

Results write_subscript(Op& op) {
  const Tensor x = op.tensor("self");
  const Subscript at(op, x);
  Shape shape = sizes_at(x.shape(), other_dims(x.rank(), at.dims));
  shape.insert(shape.begin() + at.place, at.shape.begin(), at.shape.end());
  const Tensor values = broadcast_to(op.tensor("values", x.dtype()), shape);
  return put(op, x, at.dims, at.indices, move_dims(values, at.place, 0, std::ssize(at.shape)));
}

LOWER(index, kLibrary | kMayFail | kMiniature | kComplex, .bytes_moved = result_only,
      .index_bounds = subscript_bounds) {
  return read_subscript(op);
}
LOWER(index_put, kLibrary | kMayFail | kAssigns | kMiniature | kComplex,
      .index_bounds = subscript_bounds) {
  return write_subscript(op);
}
LOWER(_index_put_impl, kLibrary | kMayFail | kAssigns | kMiniature | kComplex,
      .index_bounds = subscript_bounds) {
  return write_subscript(op);
}

LOWER(index_select, kLibrary | kMayFail | kMiniature | kComplex, .bytes_moved = result_only,
      .index_bounds = index_along_dim) {
  const Tensor x = at_least_1d(op.tensor("self"));
  const int64_t dim = op.dim("dim", x.rank());
  return take_along(x, dim, checked_index(op, flatten(op.tensor("index")), x.size(dim)));
}

LOWER(index_fill, kLibrary | kMayFail | kMiniature, .index_bounds = signed_index_along_dim) {
  const Tensor x = at_least_1d(op.tensor("self"));
  const int64_t dim = op.dim("dim", x.rank());
  const Tensor index = wrapped_index(op, flatten(op.tensor("index")), x.size(dim));
  const Tensor none = full(op.builder(), {DType::kBool, {x.size(dim)}}, false);
  const Tensor chosen =
      scatter(none, {0}, {index}, full(op.builder(), {DType::kBool, index.shape()}, true));
  return select(extend_rank(chosen, x.rank() - dim), op.tensor("value", x.dtype()), x);
}

LOWER(gather, kLibrary | kMayFail | kMiniature | kComplex, .index_bounds = index_along_dim) {
  const Tensor x = at_least_1d(op.tensor("self"));
  const int64_t dim = op.dim("dim", x.rank());
  const Tensor index = checked_index(op, at_least_1d(op.tensor("index")), x.size(dim));
  return pick_along(x, dim, index);
}

LOWER(take, kLibrary | kMayFail) {
  const Tensor x = flatten(op.tensor("self"));
  return gather(x, {0}, {wrapped_index(op, op.tensor("index"), x.numel())});
}

LOWER(put, kLibrary | kMayFail) {
  const Tensor x = flatten(op.tensor("self"));
  const Tensor index = wrapped_index(op, flatten(op.tensor("index")), x.numel());
  return put(op, x, {0}, {index}, flatten(op.tensor("source", x.dtype())));
}

/// For each element of the op's `mask`, flattened, how many before it are set; -1 if it is not set.
Tensor mask_ranks(Op& op, const Shape& shape) {
  const Tensor mask = flatten(broadcast_to(op.tensor("mask", DType::kBool), shape));
  return select(mask, running_total(convert(mask, DType::kI64)) - 1, -1);
}

LOWER(masked_scatter, kLibrary | kMayFail) {
  const Type result = op.result_type();
  const Tensor source = flatten(op.tensor("source", result.dtype));
  const Tensor ranks = mask_ranks(op, result.shape);
  op.require(ranks < source.numel());
  return select(ranks >= 0, gather(source, {0}, {ranks}),
                flatten(broadcast_to(op.tensor("self"), result.shape)));
}

LOWER(masked_scatter_backward, kLibrary) {
  const Tensor grad = op.tensor("grad_output");
  const Shape shape = broadcast_shapes(grad.shape(), op.type("mask").shape);
  return sum_along(flatten(broadcast_to(grad, shape)), 0, mask_ranks(op, shape),
                   element_count(op.result_type().shape));
}

/// Bisects each row of `sorted` for the values in the same row of `values`. The comparisons are
/// eager's, so NaN and unsorted rows give its answers too.
Tensor bisect(const Tensor& sorted, const Tensor& values, bool right) {
  const int64_t size = sorted.size(-1);
  const int64_t rows = element_count(leading(sorted.shape(), 1));
  const Tensor table = reshape(sorted, {rows, size});
  const Tensor wanted = reshape(values, {rows, values.numel() / rows});
  Tensor low = full(values.builder(), {DType::kI64, wanted.shape()}, 0);
  Tensor high = full_like(low, size);
  for (int64_t span = size; span > 0; span /= 2) {
    const Tensor middle = (low + high) >> 1;
    const Tensor found = pick_along(table, 1, middle);
    const Tensor advances = stored((low < high) & ~(right ? found > wanted : found >= wanted));
    low = stored(select(advances, middle + 1, low));
    high = stored(select(advances, high, middle));
  }
  return low;
}

LOWER(searchsorted, kLibrary) {
  if (op.has("sorter")) throw Unsupported("a sorter");
  const DType dtype = op.common_dtype({"sorted_sequence", "self"});
  const bool right = op.has("side") ? op.text("side") == "right" : op.flag("right");
  return bisect(op.tensor("sorted_sequence", dtype), op.tensor("self", dtype), right);
}

LOWER(bucketize, kLibrary) {
  const DType dtype = op.common_dtype({"boundaries", "self"});
  return bisect(op.tensor("boundaries", dtype), op.tensor("self", dtype), op.flag("right"));
}

DESCRIBE(_unsafe_index_put, kAssigns);

}  // namespace
}  // namespace lazuli::lower
