// Ops that join, repeat, reorder or mask elements.

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(cat, kChannelsLast | kConcatenates | kComplex, .shrink = shrink_cat) {
  const Type result = op.result_type();
  Tensors parts;
  for (const Tensor& part : op.tensors("tensors")) {
    // An empty vector may stand among tensors of any rank.
    if (part.numel() > 0) parts.push_back(convert(part, result.dtype));
  }
  return concatenate(parts, op.dim("dim", std::ssize(result.shape)));
}

LOWER(stack, kConcatenates | kComplex, .shrink = shrink_stack) {
  const Type result = op.result_type();
  const int64_t dim = op.dim("dim", std::ssize(result.shape));
  Tensors parts = op.tensors("tensors");
  for (Tensor& part : parts) part = unsqueeze(convert(part, result.dtype), dim);
  return concatenate(parts, dim);
}

LOWER(repeat, kComplex, .shrink = shrink_repeat) {
  const Tensor x = op.tensor("self");
  const Shape repeats = op.integers("repeats");
  const int64_t added = std::ssize(repeats) - x.rank();
  Shape tiled;
  Shape dims;
  for (int64_t i = 0; i < std::ssize(repeats); ++i) {
    tiled.push_back(repeats[i]);
    if (i < added) continue;
    dims.push_back(std::ssize(tiled));
    tiled.push_back(x.size(i - added));
  }
  return broadcast_in_dim(x, tiled, dims);
}

Shape wrapped_dims(Shape dims, int64_t rank) {
  for (int64_t& dim : dims) dim = dim < 0 ? dim + rank : dim;
  return dims;
}

LOWER(flip, kMiniature | kComplex) {
  const Tensor x = at_least_1d(op.tensor("self"));
  return reverse(x, wrapped_dims(op.integers("dims"), x.rank()));
}

Tensor rolled(const Tensor& x, int64_t dim, int64_t shift) {
  const int64_t size = x.size(dim);
  const int64_t tail = (shift % size + size) % size;
  return concatenate({narrow(x, dim, size - tail, tail), narrow(x, dim, 0, size - tail)}, dim);
}

/// A loop pays for each line that has padding.
constexpr int64_t kShortestRolledLine = 24;

/// The same in a form that loops take: the sum of the two parts, each moved to its place. They are
/// padded with -0, which changes nothing that it is added to.
Tensor sum_of_rolled_parts(const Tensor& x, int64_t dim, int64_t shift) {
  const auto moved = [&](int64_t distance) {
    Shape low(x.rank()), high(x.rank());
    low[dim] = distance;
    high[dim] = -distance;
    return pad(x, -0.0, low, high);
  };
  const int64_t size = x.size(dim);
  const int64_t tail = (shift % size + size) % size;
  return moved(tail) + moved(tail - size);
}

LOWER(roll, kMiniature | kComplex) {
  Tensor x = op.tensor("self");
  const Shape shifts = op.integers("shifts");
  const Shape dims = wrapped_dims(op.integers("dims"), x.rank());
  if (dims.empty()) return rolled(flatten(x), 0, shifts[0]);
  if (x.builder().is_for_loop && is_float(x.dtype()) && dims.size() == 1 &&
      element_count(std::span(x.shape()).subspan(dims[0])) >= kShortestRolledLine)
    return sum_of_rolled_parts(x, dims[0], shifts[0]);
  for (size_t i = 0; i < dims.size(); ++i) x = rolled(x, dims[i], shifts[i]);
  return x;
}

/// For each element of a matrix like `x`, how far above the main diagonal it lies.
Tensor diagonal_offsets(const Tensor& x) {
  return positions(x.builder(), x.size(-1)) - unsqueeze(positions(x.builder(), x.size(-2)), 1);
}

LOWER(tril, kMiniature | kComplex) {
  const Tensor x = op.tensor("self");
  return select(diagonal_offsets(x) <= op.integer("diagonal"), x, 0);
}

LOWER(triu, kMiniature | kComplex) {
  const Tensor x = op.tensor("self");
  return select(diagonal_offsets(x) >= op.integer("diagonal"), x, 0);
}

/// `x` seen as `shape`, whose first size is whatever is left over, with its dimensions reordered.
Tensor shuffled(const Tensor& x, Shape shape, const Shape& order) {
  shape.insert(shape.begin(), x.numel() / element_count(shape));
  return transpose(reshape(x, shape), order);
}

LOWER(pixel_shuffle) {
  const Tensor x = op.tensor("self");
  const int64_t factor = op.integer("upscale_factor");
  return shuffled(x, {factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2});
}

LOWER(pixel_unshuffle) {
  const Tensor x = op.tensor("self");
  const int64_t factor = op.integer("downscale_factor");
  return shuffled(x, {x.size(-2) / factor, factor, x.size(-1) / factor, factor}, {0, 2, 4, 1, 3});
}

LOWER(channel_shuffle) {
  const Tensor x = op.tensor("self");
  const int64_t groups = op.integer("groups");
  const int64_t space = element_count(trailing(x.shape(), x.rank() - 2));
  return shuffled(x, {groups, x.size(1) / groups, space}, {0, 2, 1, 3});
}

}  // namespace
}  // namespace lazuli::lower
