#include "lower/common_formulas.h"
#include "lower/lookup.h"
#include "lower/ops/arguments.h"
#include "support/error.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// Unsigned integers in the order of `sorts_before`.
Tensor radix_keys(const Tensor& x) {
  const bool is_wide = byte_size(x.dtype()) == 8;
  const DType dtype = is_wide ? DType::kU64 : DType::kU32;
  const uint64_t top = uint64_t{1} << (is_wide ? 63 : 31);
  if (!is_float(x.dtype())) return convert(x, dtype) ^ (is_signed_integer(x.dtype()) ? top : 0);
  const Tensor bits = select(eq(x, 0), 0, bitcast(x, dtype));
  return select(is_nan(x), -1, select(bits >= top, ~bits, bits | top));
}

/// The form for which XLA calls CUB: a plain comparison of keys, along the last dimension.
Tensor radix_order(const Tensor& x, int64_t dim, bool descending) {
  const int64_t last = x.rank() - 1;
  const Tensor keys = move_dims(descending ? ~radix_keys(x) : radix_keys(x), dim, last);
  const Tensors sorted = sort({keys, iota(x.builder(), {DType::kI32, keys.shape()}, last)}, last,
                              [](const Tensors& a, const Tensors& b) { return a[0] < b[0]; });
  return convert(move_dims(sorted[1], last, dim), DType::kI64);
}

/// The sorted values and their indices. Equal values keep their order.
Tensors sort_with_indices(const Tensor& x, int64_t dim, bool descending = false) {
  if (x.builder().platform == Platform::kCuda &&
      x.size(dim) <= std::numeric_limits<int32_t>::max()) {
    const Tensor order = radix_order(x, dim, descending);
    return {pick_along(x, dim, order), order};
  }
  return sort({x, positions(x, dim)}, dim, [&](const Tensors& a, const Tensors& b) {
    return descending ? sorts_before(b[0], a[0]) : sorts_before(a[0], b[0]);
  });
}

LOWER(sort, kLibrary | kMiniature) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  return sort_with_indices(x, dim, op.flag("descending"));
}

/// The largest of these are where `x` has its largest or smallest. A NaN in `x` is the largest.
Tensor ranking_keys(const Tensor& x, bool largest) {
  if (!is_float(x.dtype())) return largest ? x : ~x;
  const Tensor keys = largest ? x : -x;
  if (x.builder().platform != Platform::kCuda)
    return select(is_nan(x), largest ? kNaN : -kNaN, keys);
  // A GPU's kernels do not rank NaNs. Every number steps toward zero, which frees the infinities.
  const Tensor bits = bitcast(keys, byte_size(x.dtype()) == 8 ? DType::kU64 : DType::kU32);
  const Tensor numbers = select(eq(x, 0), 0, bitcast(bits - 1, x.dtype()));
  return select(is_nan(x), largest ? kInfinity : -kInfinity, numbers);
}

LOWER(topk, kLibrary | kMiniature) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  Shape swapped = all_dims(x);
  std::swap(swapped[dim], swapped.back());
  const Tensor keys = transpose(ranking_keys(x, op.flag("largest")), swapped);
  Shape shape = keys.shape();
  shape.back() = op.integer("k");
  const Tensors top = op.builder().emit(
      "chlo.top_k", {keys}, {{x.dtype(), shape}, {DType::kI32, shape}}, {{"k", shape.back()}});
  const Tensor indices = convert(transpose(top[1], swapped), DType::kI64);
  return {pick_along(x, dim, indices), indices};
}

LOWER(kthvalue, kLibrary) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  const Tensors sorted = sort_with_indices(x, dim);
  const int64_t rank = op.integer("k") - 1;
  return {narrow(sorted[0], dim, rank, 1), narrow(sorted[1], dim, rank, 1)};
}

/// The lower median, with its index if the call has a `dim`.
Tensors median(Op& op, bool ignore_nan) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  if (x.numel() == 0) throw Unsupported("the median of no elements");
  const int64_t size = x.size(dim);
  const Tensor numbers = sum(convert(~is_nan(x), DType::kI64), {dim}, true);
  // NaNs are sorted last, so the first one has the rank `numbers`.
  const Tensor rank = ignore_nan ? (select(numbers > 0, numbers, size) - 1) / 2
                                 : select(numbers < size, numbers, (size - 1) / 2);
  const Tensors sorted = sort_with_indices(x, dim);
  const Tensor value = pick_along(sorted[0], dim, rank);
  if (!op.has("dim")) return {value};
  return {value, pick_along(sorted[1], dim, rank)};
}

LOWER(median, kLibrary) { return median(op, false); }
LOWER(nanmedian, kLibrary) { return median(op, true); }

}  // namespace
}  // namespace lazuli::lower
