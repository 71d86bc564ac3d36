#include "ir/reshaping.h"

#include <algorithm>
#include <numeric>

#include "ir/dims.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

bool splits_and_loses_rank(const Shape& from, const Shape& to) {
  Shape old_ends, new_ends;
  std::partial_sum(from.begin(), from.end(), std::back_inserter(old_ends), std::multiplies());
  std::partial_sum(to.begin(), to.end(), std::back_inserter(new_ends), std::multiplies());
  return to.size() < from.size() && element_count(to) > 0 &&
         !std::ranges::includes(old_ends, new_ends);
}

}  // namespace

Tensor emit_shaped(Opcode opcode, const Tensors& operands, const Shape& shape,
                   Attributes attributes) {
  const Tensor& first = operands[0];
  return first.builder().emit(opcode, operands, {{first.dtype(), shape}}, std::move(attributes))[0];
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  expect(x.numel() == element_count(shape), "a reshape changes the number of elements");
  if (x.builder().is_partitioned() && splits_and_loses_rank(x.shape(), shape)) {
    // The partitioner crashes on that if the cuts are uneven, so it is done in two steps.
    Shape longer = shape;
    longer.resize(x.rank(), 1);
    const Shape added = consecutive(std::ssize(shape), longer.size() - shape.size());
    return emit_shaped("stablehlo.reshape", {keep_whole(reshape(x, longer), added)}, shape);
  }
  return emit_shaped("stablehlo.reshape", {x}, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  expect(dim >= 0 && dim <= x.rank(), "unsqueeze's dimension is out of range");
  Shape shape = x.shape();
  shape.insert(shape.begin() + dim, 1);
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x, const Shape& order) {
  expect(other_dims(x.rank(), order).empty(), "a transpose leaves out a dimension");
  if (std::ranges::is_sorted(order)) return x;
  return emit_shaped("stablehlo.transpose", {x}, sizes_at(x.shape(), order),
                     {{"permutation", order}});
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return broadcast_in_dim(x, shape, consecutive(std::ssize(shape) - x.rank(), x.rank()));
}

Tensor broadcast_in_dim(const Tensor& x, const Shape& shape, const Shape& dims) {
  expect(std::ssize(dims) == x.rank(), "a broadcast must place every dimension");
  for (int64_t i = 0; i < x.rank(); ++i) {
    expect(dims[i] >= 0 && dims[i] < std::ssize(shape), "a broadcast drops a dimension");
    expect(x.size(i) == 1 || x.size(i) == shape[dims[i]], "shapes do not broadcast");
  }
  if (x.shape() == shape && std::ranges::is_sorted(dims)) return x;
  return emit_shaped("stablehlo.broadcast_in_dim", {x}, shape, {{"broadcast_dimensions", dims}});
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    expect(size == b[i] || size == 1 || b[i] == 1, "shapes do not broadcast");
    if (size == 1) size = b[i];
  }
  return shape;
}

}  // namespace lazuli::ir
