// Ops that write or reduce into a tensor along one dimension: by element, or by whole slice.

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

int64_t source_only(const Call& call) { return 2 * call.operand("source").bytes(); }

/// The operands of `ir::scatter`.
struct Writes {
  Tensor target;
  Shape dims;
  Tensors indices;
  Tensor updates;
  bool is_along = false;  ///< they are those of `ir::scatter_along`

  Tensor stored() const { return write(target, updates); }

  /// `reduction` is a name that any of these ops knows.
  Tensor reduced(const std::string& reduction, bool include_self = true) const {
    const DType dtype = math_type(target.dtype());
    const auto [combine, identity] = reducer(reduction, dtype);
    const Tensor values = convert(updates, dtype);
    Tensor x = convert(target, dtype);
    if (!include_self) x = write(x, full_like(values, identity));
    x = write(x, values, combine);
    if (reduction != "mean") return x;
    const Tensor hits = write(full_like(x, include_self), full_like(values, 1), std::plus());
    const Tensor count = select(eq(hits, 0), 1, hits);
    if (is_float(dtype)) return x / count;
    return x / count - convert(x % count < 0, dtype);  // rounds down
  }

 private:
  Tensor write(const Tensor& x, const Tensor& values, const Combine& combine = {}) const {
    return is_along ? scatter_along(x, dims[0], indices[0], values, combine)
                    : scatter(x, dims, indices, values, combine);
  }

  std::pair<Combine, Operand> reducer(const std::string& reduction, DType dtype) const {
    if (reduction == "amax" || reduction == "max")
      return {maximum, lowest(target.builder(), dtype)};
    if (reduction == "amin" || reduction == "min")
      return {minimum, highest(target.builder(), dtype)};
    if (reduction == "prod" || reduction == "multiply") return {std::multiplies(), 1};
    return {std::plus(), 0};
  }
};

/// Each element of `index` says where the same element of `src` goes.
Writes element_writes(Op& op) {
  const Tensor x = at_least_1d(op.tensor("self"));
  const int64_t dim = op.dim("dim", x.rank());
  const Tensor index = checked_index(op, at_least_1d(op.tensor("index")), x.size(dim));
  if (index.numel() == 0) return {x, {0}, {flatten(index)}, narrow(x, 0, 0, 0)};
  const Tensor updates = op.has("src") ? slice(at_least_1d(op.tensor("src", x.dtype())),
                                               Shape(x.rank(), 0), index.shape())
                                       : broadcast_to(op.tensor("value", x.dtype()), index.shape());
  // With a row for each device, as under manual sharding, the devices need nothing of each other.
  const bool has_own_rows = x.builder().is_partitioned() && x.size(0) == x.builder().partitions;
  if (has_own_rows && dim > 0 && spliced(x.shape(), dim, {index.size(dim)}) == index.shape())
    return {x, {dim}, {index}, updates, /*is_along=*/true};
  return {x, all_dims(x), element_indices(index, dim), updates};
}

/// Each element of `index` says where a slice of `source` goes.
Writes slice_writes(Op& op) {
  const Tensor x = at_least_1d(op.tensor("self"));
  const int64_t dim = op.dim("dim", x.rank());
  const Tensor index = checked_index(op, flatten(op.tensor("index")), x.size(dim));
  const Tensor source =
      reshape(op.tensor("source", x.dtype()), spliced(x.shape(), dim, {index.numel()}));
  return {x, {dim}, {index}, move_dims(source, dim, 0)};
}

LOWER(scatter, kLibrary | kMayFail | kMiniature, .index_bounds = index_along_dim) {
  const Writes writes = element_writes(op);
  return op.has("reduce") ? writes.reduced(op.text("reduce")) : writes.stored();
}

LOWER(scatter_add, kLibrary | kMayFail | kMiniature, .index_bounds = index_along_dim) {
  return element_writes(op).reduced("sum");
}

LOWER(scatter_reduce, kLibrary | kMayFail | kMiniature, .index_bounds = index_along_dim) {
  return element_writes(op).reduced(op.text("reduce"), op.flag("include_self"));
}

LOWER(index_copy, kLibrary | kMayFail | kMiniature, .bytes_moved = source_only,
      .index_bounds = index_along_dim) {
  return slice_writes(op).stored();
}

LOWER(index_add, kLibrary | kMayFail | kMiniature, .index_bounds = index_along_dim) {
  Writes writes = slice_writes(op);
  const Tensor alpha = op.operand("alpha");
  writes.updates = convert(writes.updates, alpha.dtype()) * alpha;
  return writes.reduced("sum");
}

LOWER(index_reduce, kLibrary | kMayFail | kMiniature, .index_bounds = index_along_dim) {
  return slice_writes(op).reduced(op.text("reduce"), op.flag("include_self"));
}

}  // namespace
}  // namespace lazuli::lower
