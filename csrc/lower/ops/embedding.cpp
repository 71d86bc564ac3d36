// Lookups of rows in a table, alone or pooled in bags.

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

std::vector<IndexBound> rows_of_weight(const Call& call) {
  if (!call.has_tensor("indices") || !call.has_tensor("weight")) return {};
  return {{call.find("indices")->value, 0, call.operand("weight").size(0)}};
}

LOWER(embedding, kLibrary | kMayFail | kMiniature | kLayer, .bytes_moved = result_only,
      .index_bounds = rows_of_weight) {
  const Tensor table = op.tensor("weight");
  return take_along(table, 0, checked_index(op, op.tensor("indices"), table.size(0)));
}

/// How often each of 0, 1, ..., `size - 1` occurs in a vector of indices.
Tensor occurrences(const Tensor& indices, int64_t size) {
  return sum_along(full_like(indices, 1), 0, indices, size);
}

/// Entry `indices[i]` of a vector, for each `i`, as a column of this dtype.
Tensor column_of(const Tensor& vector, const Tensor& indices, DType dtype) {
  return unsqueeze(convert(take_along(vector, 0, indices), dtype), 1);
}

Tensor flat_indices(Op& op) { return flatten(op.tensor("indices", DType::kI64)); }

/// `values`, with -1 wherever the op's index is its padding index. Sums drop those entries.
Tensor without_padding(Op& op, const Tensor& values) {
  return select(eq(flat_indices(op), op.integer("padding_idx")), -1, values);
}

LOWER(embedding_dense_backward, kLibrary | kMiniature) {
  const Tensor indices = flat_indices(op);
  const Shape table = op.result_type().shape;
  Tensor grad = reshape(op.operand("grad_output"), {indices.numel(), table[1]});
  if (op.flag("scale_grad_by_freq")) {
    grad = grad / column_of(occurrences(indices, table[0]), indices, grad.dtype());
  }
  return sum_along(grad, 0, without_padding(op, indices), table[0]);
}

enum BagMode : uint8_t { kSum, kMean, kMax };

/// The bag that each index belongs to.
Tensor bag_of_each(Op& op) {
  const Tensor starts = op.tensor("offsets", DType::kI64);
  return running_total(occurrences(starts, element_count(op.type("indices").shape))) - 1;
}

void require_ordered_offsets(Op& op, int64_t count) {
  const Tensor offsets = op.tensor("offsets", DType::kI64);
  const int64_t last = offsets.numel() - 1;
  op.require(eq(narrow(offsets, 0, 0, 1), 0));
  op.require(narrow(offsets, 0, 0, last) <= narrow(offsets, 0, 1, last));
  const Tensor end = narrow(offsets, 0, last, 1);
  op.require(op.flag("include_last_offset") ? eq(end, count) : end <= count);
}

/// The largest of `rows` in each bag, and the index that first has it. An empty bag gives zeros.
Tensors bag_maxima(const Tensor& rows, const Tensor& indices, const Tensor& bags, int64_t count) {
  Builder& builder = rows.builder();
  const Shape shape{count, rows.size(1)};
  const int64_t none = indices.numel();
  const Tensor floor = broadcast_to(lowest(builder, rows.dtype()), shape);
  const Tensor peaks = scatter(floor, {0}, {bags}, rows, maximum);
  const Tensor is_peak = eq(rows, take_along(peaks, 0, bags)) | is_nan(rows);
  const Tensor candidates = select(is_peak, unsqueeze(positions(builder, none), 1), none);
  const Tensor first =
      scatter(full(builder, {DType::kI64, shape}, none), {0}, {bags}, candidates, minimum);
  return {select(first < none, peaks, 0), select(first < none, take_along(indices, 0, first), 0)};
}

/// The bags, then what eager keeps for the gradient: each index's bag, the bags' sizes and the
/// indices of the maxima. Those that a mode has no use for are empty, or zero, or repeat the sizes.
Results embedding_bag(Op& op) {
  const Tensor table = op.tensor("weight");
  const int64_t count = op.result_type().shape[0];
  if (op.type("indices").shape.size() != 1 || count == 0)
    throw Unsupported("no bags, or a matrix of them");
  const Tensor indices = checked_index(op, op.tensor("indices"), table.size(0));
  require_ordered_offsets(op, indices.numel());
  const Tensor owners = bag_of_each(op);
  const Tensor bags = without_padding(op, owners);
  const Tensor sizes = occurrences(bags, count);
  const Tensor kept_owners = narrow(owners, 0, 0, op.result_type(1).shape[0]);

  Tensor rows = convert(take_along(table, 0, indices), math_type(table.dtype()));
  if (op.has("per_sample_weights")) rows = rows * unsqueeze(op.operand("per_sample_weights"), 1);
  if (op.integer("mode") == kMax) {
    const Tensors maxima = bag_maxima(rows, indices, bags, count);
    return {maxima[0], kept_owners, sizes, maxima[1]};
  }
  const Tensor totals = sum_along(rows, 0, bags, count);
  const Tensor zero = scalar(op.builder(), DType::kI64, 0);
  if (op.integer("mode") == kSum) return {totals, kept_owners, zero, zero};
  return {totals / unsqueeze(convert(maximum(sizes, 1), rows.dtype()), 1), kept_owners, sizes,
          sizes};
}

/// If the last offset ends a bag, there is one bag fewer than offsets.
Shape offsets_and_bags(const Call& call) {
  const int64_t offsets = call.operand("offsets").numel();
  return call.find("include_last_offset")->value != 0 ? Shape{offsets, offsets - 1} : Shape();
}

LOWER(_embedding_bag, kLibrary | kMayFail | kMiniature, .sizes_in_ratio = offsets_and_bags) {
  return embedding_bag(op);
}
LOWER(_embedding_bag_forward_only, kLibrary | kMayFail | kMiniature,
      .sizes_in_ratio = offsets_and_bags) {
  return embedding_bag(op);
}

LOWER(_embedding_bag_backward, kLibrary | kMiniature) {
  if (op.flag("scale_grad_by_freq")) throw Unsupported("scaling by frequency");
  const Tensor grad = op.operand("grad");
  const Shape table = op.result_type().shape;
  const Tensor sizes = op.tensor("bag_size");
  if (op.integer("mode") == kMax) {
    const Tensor winners = select(unsqueeze(sizes, 1) > 0, op.tensor("maximum_indices"), -1);
    return scatter_sum(full(op.builder(), {grad.dtype(), table}, 0), {0, 1},
                       element_indices(winners, 0), grad);
  }
  const Tensor bags = bag_of_each(op);
  Tensor rows = take_along(grad, 0, bags);
  if (op.has("per_sample_weights")) rows = rows * unsqueeze(op.operand("per_sample_weights"), 1);
  if (op.integer("mode") == kMean) rows = rows / column_of(maximum(sizes, 1), bags, rows.dtype());
  return sum_along(rows, 0, without_padding(op, flat_indices(op)), table[0]);
}

LOWER(_embedding_bag_per_sample_weights_backward, kLibrary) {
  const Tensor indices = without_padding(op, flat_indices(op));
  const Tensor rows = take_along(op.operand("weight"), 0, indices);
  return select(indices >= 0, sum(rows * take_along(op.operand("grad"), 0, bag_of_each(op)), {1}),
                0);
}

}  // namespace
}  // namespace lazuli::lower
