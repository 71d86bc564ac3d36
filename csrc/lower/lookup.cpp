#include "lower/lookup.h"

#include <numeric>

namespace lazuli::lower {

using namespace ir;

Shape trailing(const Shape& shape, int64_t count) { return {shape.end() - count, shape.end()}; }

Shape leading(const Shape& shape, int64_t count) { return {shape.begin(), shape.end() - count}; }

Shape spliced(const Shape& shape, int64_t dim, const Shape& sizes) {
  Shape result = shape;
  result.insert(result.erase(result.begin() + dim), sizes.begin(), sizes.end());
  return result;
}

Shape dim_range(int64_t first, int64_t limit) {
  Shape dims(limit - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? flatten(x) : x; }

Tensor move_dims(const Tensor& x, int64_t from, int64_t to, int64_t count) {
  const Shape moved = dim_range(from, from + count);
  Shape order = all_dims(x);
  order.erase(order.begin() + from, order.begin() + from + count);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return transpose(x, order);
}

Tensor extend_rank(const Tensor& x, int64_t rank) {
  Shape shape = x.shape();
  shape.resize(rank, 1);
  return reshape(x, shape);
}

Tensor positions(Builder& builder, int64_t count) {
  return iota(builder, {DType::kI64, {count}}, 0);
}

Tensor window_positions(Builder& builder, int64_t count, int64_t size, int64_t stride,
                        int64_t dilation) {
  return unsqueeze(positions(builder, count), 1) * stride + positions(builder, size) * dilation;
}

Tensor running_total(const Tensor& x) {
  if (x.numel() == 0) return x;
  const auto add = [](const Tensors& a, const Tensors& b) { return Tensors{a[0] + b[0]}; };
  return reduce_window({x}, {scalar(x.builder(), x.dtype(), 0)},
                       {.sizes = {x.numel()}, .low = {x.numel() - 1}}, add)[0];
}

Tensor checked_index(Op& op, const Tensor& index, int64_t size) {
  Tensor wide = convert(index, DType::kI64);
  op.require((wide >= 0) & (wide < size));
  return wide;
}

Tensor wrapped_index(Op& op, const Tensor& index, int64_t size) {
  const Tensor wide = convert(index, DType::kI64);
  return checked_index(op, select(wide < 0, wide + size, wide), size);
}

Tensor take_along(const Tensor& x, int64_t dim, const Tensor& index) {
  return move_dims(gather(x, {dim}, {index}), 0, dim, index.rank());
}

Tensor sum_along(const Tensor& grad, int64_t dim, const Tensor& index, int64_t size) {
  const Tensor updates = move_dims(grad, dim, 0, index.rank());
  Shape shape = trailing(updates.shape(), updates.rank() - index.rank());
  shape.insert(shape.begin() + dim, size);
  return scatter_sum(full(grad.builder(), {grad.dtype(), shape}, 0), {dim}, {index}, updates);
}

Tensors element_indices(const Tensor& index, int64_t dim) {
  Tensors indices;
  for (const int64_t d : all_dims(index)) {
    indices.push_back(d == dim ? index : iota(index.builder(), index.type(), d));
  }
  return indices;
}

Tensor pick_along(const Tensor& x, int64_t dim, const Tensor& index) {
  if (x.builder().is_partitioned()) return gather_along(x, dim, index);
  return gather(x, all_dims(x), element_indices(index, dim));
}

Tensor scatter_sum(const Tensor& x, const Shape& dims, const Tensors& indices,
                   const Tensor& updates) {
  return scatter(x, dims, indices, updates, std::plus());
}

}  // namespace lazuli::lower
