#include "ir/movement.h"

#include <algorithm>

#include "ir/dims.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

/// An op that shifts the elements of `arrays` along `dims`. The partitioner gets some of its
/// exchanges of halos wrong, so it must not cut those.
Tensor emit_shifting(Opcode op, Tensors arrays, const Tensors& scalars, const Shape& dims,
                     const Shape& shape, const Attributes& attributes = {}) {
  for (Tensor& array : arrays) array = keep_whole(array, dims);
  arrays.insert(arrays.end(), scalars.begin(), scalars.end());
  return keep_whole(emit_shaped(op, arrays, shape, attributes), dims);
}

Shape differing_dims(const Shape& a, const Shape& b) {
  Shape dims = consecutive(0, a.size());
  std::erase_if(dims, [&](int64_t dim) { return a[dim] == b[dim]; });
  return dims;
}

}  // namespace

Tensor reverse(const Tensor& x, const Shape& dims) {
  if (element_count(sizes_at(x.shape(), dims)) <= 1) return x;
  return emit_shifting("stablehlo.reverse", {x}, {}, dims, x.shape(), {{"dimensions", dims}});
}

Tensor concatenate(const Tensors& parts, int64_t dim) {
  expect(!parts.empty(), "there is nothing to concatenate");
  Type type = parts[0].type();
  Tensors filled;
  int64_t total = 0;
  for (const Tensor& part : parts) {
    type.shape.at(dim) = part.size(dim);
    expect(part.type() == type, "the parts of a concatenation do not match");
    if (part.size(dim) > 0) filled.push_back(part);
    total += part.size(dim);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  type.shape[dim] = total;
  return emit_shifting("stablehlo.concatenate", filled, {}, {dim}, type.shape,
                       {{"dimension", dim}});
}

Tensor slice(const Tensor& x, const Shape& starts, const Shape& limits, const Shape& steps) {
  const Shape strides = or_default(steps, x.rank(), 1);
  expect(std::ssize(starts) == x.rank() && starts.size() == limits.size(),
         "a slice needs bounds for every dimension");
  Shape shape;
  for (int64_t i = 0; i < x.rank(); ++i) {
    expect(0 <= starts[i] && starts[i] <= limits[i] && limits[i] <= x.size(i) && strides[i] > 0,
           "a slice is out of range");
    shape.push_back((limits[i] - starts[i] + strides[i] - 1) / strides[i]);
  }
  if (shape == x.shape()) return x;
  return emit_shifting(
      "stablehlo.slice", {x}, {}, differing_dims(shape, x.shape()), shape,
      {{"start_indices", starts}, {"limit_indices", limits}, {"strides", strides}});
}

Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length) {
  Shape starts(x.rank(), 0);
  Shape limits = x.shape();
  starts.at(dim) = start;
  limits.at(dim) = start + length;
  return slice(x, starts, limits);
}

Tensor pad(const Tensor& x, const Operand& fill, const Shape& low, const Shape& high,
           const Shape& interior) {
  const Shape gaps = or_default(interior, x.rank(), 0);
  expect(std::ssize(low) == x.rank() && low.size() == high.size(),
         "a pad needs amounts for every dimension");
  Shape shape, changed;
  bool keeps_any = true;
  for (int64_t i = 0; i < x.rank(); ++i) {
    const int64_t size = dilated(x.size(i), gaps[i] + 1);
    shape.push_back(low[i] + size + high[i]);
    if (low[i] != 0 || high[i] != 0 || size != x.size(i)) changed.push_back(i);
    keeps_any &= size + std::min<int64_t>(low[i], 0) + std::min<int64_t>(high[i], 0) > 0;
  }
  if (changed.empty()) return x;
  const Tensor value = scalar(x.builder(), x.dtype(), fill);
  if (!keeps_any) return broadcast_to(value, shape);
  return emit_shifting(
      "stablehlo.pad", {x}, {value}, changed, shape,
      {{"edge_padding_low", low}, {"edge_padding_high", high}, {"interior_padding", gaps}});
}

Tensor dynamic_slice(const Tensor& x, const Tensors& starts, const Shape& sizes) {
  expect(std::ssize(starts) == x.rank() && starts.size() == sizes.size(),
         "a slice needs bounds for every dimension");
  if (sizes == x.shape()) return x;
  return emit_shifting("stablehlo.dynamic_slice", {x}, starts, differing_dims(sizes, x.shape()),
                       sizes, {{"slice_sizes", sizes}});
}

Tensor dynamic_update_slice(const Tensor& x, const Tensor& update, const Tensors& starts) {
  expect(std::ssize(starts) == x.rank() && update.rank() == x.rank() && update.dtype() == x.dtype(),
         "an update does not match the tensor it goes into");
  if (update.shape() == x.shape()) return update;
  if (update.numel() == 0) return x;
  // XLA for the CPU would compute the update in place, even where that reads `x`.
  return emit_shifting("stablehlo.dynamic_update_slice", {x, barrier(update)}, starts,
                       differing_dims(update.shape(), x.shape()), x.shape());
}

}  // namespace lazuli::ir
