// Sampling images and volumes at the points of a grid.

#include "ir/dims.h"
#include "lower/lookup.h"
#include "lower/ops/cubic.h"

namespace lazuli::lower {
namespace {

using namespace ir;

enum Interpolation : uint8_t { kLinear, kNearest, kCubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

/// A position along one dimension of the input, and its derivative by the grid's coordinate.
struct Position {
  Tensor value;
  Tensor slope;
};

/// Moves a position into the input, as the op's padding mode does.
Position confined(Op& op, Position at, int64_t size) {
  if (op.integer("padding_mode") == kZeros) return at;
  if (op.integer("padding_mode") == kReflection && size > 1) {
    const double edge = op.flag("align_corners") ? 0 : -0.5;
    const double span = static_cast<double>(size - 1) - 2 * edge;
    const Tensor phase = abs(at.value - edge) % (2 * span);
    const Tensor returning = phase >= span;
    at.slope = select(returning ^ (at.value < edge), -at.slope, at.slope);
    at.value = select(returning, 2 * span - phase, phase) + edge;
  }
  const Tensor inside = (at.value > 0) & (at.value < size - 1);
  return {select(at.value > 0, minimum(at.value, size - 1), 0), select(inside, at.slope, 0)};
}

/// The neighbours of each point along one dimension. All are (batch, points, neighbours).
struct Neighbours {
  Tensor position;
  Tensor weight;
  Tensor slope;  ///< of the weight, by the grid's coordinate
};

Neighbours neighbours_of(Op& op, const Tensor& coordinate, int64_t size) {
  const auto last = static_cast<double>(size - 1);
  const double scale = (op.flag("align_corners") ? last : last + 1) / 2;
  const Tensor value = (coordinate + 1) * scale - (scale - last / 2);
  const auto offsets = [&](int64_t count) {
    return iota(op.builder(), {value.dtype(), {count}}, 0);
  };
  if (op.integer("interpolation_mode") == kCubic) {
    const Tensor position = floor(value) + (offsets(4) - 1);
    const Tensor distance = abs(value - position);
    const Tensor slope = cubic_slope(distance, kCubicSharpness) * scale;
    return {confined(op, {position, position}, size).value, cubic_weight(distance, kCubicSharpness),
            select(offsets(4) < 2, slope, -slope)};
  }
  const Position at = confined(op, {value, full_like(value, scale)}, size);
  if (op.integer("interpolation_mode") == kNearest) {
    return {unary("stablehlo.round_nearest_even", at.value), full_like(value, 1),
            full_like(value, 0)};
  }
  const Tensor fraction = at.value - floor(at.value);
  return {floor(at.value) + offsets(2), concatenate({1 - fraction, fraction}, 2),
          concatenate({-at.slope, at.slope}, 2)};
}

/// The input elements around each point: (batch, points, neighbours per dimension..., channels).
class Stencil {
 public:
  Stencil(Op& op, const Tensor& input) : input_(input), dims_(input.rank() - 2) {
    const Tensor grid = op.tensor("grid", input.dtype());
    points_ = {grid.size(0), element_count(sizes_at(grid.shape(), dim_range(1, dims_ + 1)))};
    const Tensor coordinates = reshape(grid, {points_[0], points_[1], dims_});
    indices_ = {extend_rank(positions(op.builder(), points_[0]), dims_ + 2)};
    inside_ = scalar(op.builder(), DType::kBool, true);
    for (int64_t i = 0; i < dims_; ++i) {
      // The grid lists its coordinates from the last dimension to the first.
      const int64_t size = input.size(i + 2);
      const Neighbours near = neighbours_of(op, narrow(coordinates, 2, dims_ - 1 - i, 1), size);
      const Tensor position = placed(near.position, i);
      const Tensor inside = (position >= 0) & (position < size);
      indices_.push_back(convert(select(inside, position, -1), DType::kI64));
      inside_ = inside_ & inside;
      weights_.push_back(placed(near.weight, i));
      slopes_.push_back(placed(near.slope, i));
    }
  }

  Tensor values() const {
    return select(per_channel(inside_), gather(input_, indexed_dims(), indices_), 0);
  }
  /// Adds `updates` up in the places that `values` reads.
  Tensor accumulate(const Tensor& updates) const {
    return scatter_sum(full_like(input_, 0), indexed_dims(), indices_, updates);
  }
  /// The weights, or their derivative by the coordinate along one spatial dimension.
  Tensor weights(std::optional<int64_t> derivative = {}) const {
    Tensor product = scalar(input_.builder(), input_.dtype(), 1);
    for (int64_t i = 0; i < dims_; ++i)
      product = product * (i == derivative ? slopes_ : weights_)[i];
    return per_channel(stored(product));
  }
  /// A tensor like the op's output, in a shape that broadcasts with `values`.
  Tensor aligned(const Tensor& output) const {
    Shape shape = points_;
    shape.resize(dims_ + 2, 1);
    shape.push_back(input_.size(1));
    return reshape(move_dims(output, 1, output.rank() - 1), shape);
  }

 private:
  Tensor placed(const Tensor& x, int64_t dim) const {
    return move_dims(extend_rank(stored(x), dims_ + 2), 2, 2 + dim);
  }
  static Tensor per_channel(const Tensor& x) { return unsqueeze(x, x.rank()); }
  Shape indexed_dims() const { return other_dims(input_.rank(), {1}); }

  Tensor input_;
  int64_t dims_;
  Shape points_;
  Tensors indices_;
  Tensor inside_;
  Tensors weights_;
  Tensors slopes_;
};

Results sample(Op& op) {
  const Tensor input = op.operand("input");
  const Stencil stencil(op, input);
  return move_dims(sum(stencil.values() * stencil.weights(), dim_range(2, input.rank())), 2, 1);
}

Results sample_backward(Op& op) {
  const DType dtype = math_type(op.type("input").dtype);
  const Tensor input = op.tensor("input", dtype);
  const Stencil stencil(op, input);
  const Tensor grad = stencil.aligned(op.tensor("grad_output", dtype));
  const Tensor pull = stored(sum(stencil.values() * grad, {input.rank()}, true));
  Tensors coordinates;
  for (int64_t i = input.rank() - 3; i >= 0; --i) {
    coordinates.push_back(sum(pull * stencil.weights(i), dim_range(2, input.rank())));
  }
  return {op.wants(0) ? stencil.accumulate(grad * stencil.weights()) : Tensor(),
          concatenate(coordinates, 2)};
}

LOWER(grid_sampler_2d, kLibrary) { return sample(op); }
LOWER(grid_sampler_3d, kLibrary) { return sample(op); }
LOWER(grid_sampler_2d_backward, kLibrary) { return sample_backward(op); }
LOWER(grid_sampler_3d_backward, kLibrary) { return sample_backward(op); }

}  // namespace
}  // namespace lazuli::lower
