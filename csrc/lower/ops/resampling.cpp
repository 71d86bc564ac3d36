// The ops behind `interpolate`. Each works on one spatial dimension after another.

#include <algorithm>
#include <array>
#include <cmath>

#include "lower/lookup.h"
#include "lower/ops/cubic.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// One spatial dimension of a resampling.
struct Axis {
  Builder& builder;
  DType dtype;  ///< of coordinates and weights
  int64_t from;
  int64_t to;
  bool align_corners;
  std::optional<double> factor;  ///< as the caller gave it, if not `to / from`

  /// How far apart the outputs are, in inputs.
  double step() const {
    const auto ratio = [](int64_t a, int64_t b) {
      return static_cast<double>(a) / static_cast<double>(b);
    };
    if (align_corners) return to > 1 ? ratio(from - 1, to - 1) : 0;
    return factor ? 1 / *factor : ratio(from, to);
  }
  /// The outputs' own positions, as a column.
  Tensor outputs() const { return iota(builder, {dtype, {to, 1}}, 0); }
  /// The outputs' positions among the inputs.
  Tensor sources() const {
    return align_corners ? outputs() * step() : (outputs() + 0.5) * step() - 0.5;
  }
  Tensor offsets(int64_t count) const { return iota(builder, {dtype, {count}}, 0); }
  Tensor index(const Tensor& position) const {
    return clamp(convert(position, DType::kI64), 0, from - 1);
  }
};

/// Row `i` lists the inputs that make output `i`, and their weights. An index of -1 is no input.
/// No weights means one input per output; no index means that the dimension stays as it is.
struct Taps {
  Tensor index;
  Tensor weight;
};

using Filter = Taps (*)(const Axis&);

/// Where the sizes suggest another factor than the one given, some of eager's kernels follow the
/// sizes and others the factor, depending on the memory format.
void refuse_two_readings(const Axis& axis, int64_t multiple) {
  if (axis.factor && axis.to == multiple * axis.from)
    throw Unsupported("a factor that rounds to a whole one");
}

Taps nearest(const Axis& axis) {
  refuse_two_readings(axis, 1);
  refuse_two_readings(axis, 2);
  return {axis.index(axis.outputs() * axis.step())};
}

Taps nearest_exact(const Axis& axis) { return {axis.index((axis.outputs() + 0.5) * axis.step())}; }

Taps linear(const Axis& axis) {
  if (axis.from == axis.to) return {};
  const Tensor source = maximum(axis.sources(), 0);
  const Tensor before = minimum(floor(source), axis.from - 1);
  const Tensor fraction = minimum(source - before, 1);
  return {axis.index(before + axis.offsets(2)), concatenate({1 - fraction, fraction}, 1)};
}

Taps cubic(const Axis& axis) {
  refuse_two_readings(axis, 1);
  const Tensor source = axis.sources();
  const Tensor before = minimum(floor(source), axis.from - 1);
  const Tensor offset = axis.offsets(4) - 1;
  return {axis.index(before + offset),
          cubic_weight(abs(minimum(source - before, 1) - offset), kCubicSharpness)};
}

/// A kernel that reaches `radius` inputs to each side, stretched when there are fewer outputs.
Taps antialiased(const Axis& axis, double radius, Tensor (*kernel)(const Tensor& distance)) {
  refuse_two_readings(axis, 1);
  if (axis.from == axis.to) return {};
  const double stretch = std::max(axis.step(), 1.0);
  const double reach = radius * stretch;
  const Tensor center = (axis.outputs() + 0.5) * axis.step();
  const Tensor position =
      maximum(floor(center - reach + 0.5), 0) + axis.offsets(2 * std::lround(std::ceil(reach)) + 1);
  const Tensor inside = position < minimum(floor(center + reach + 0.5), axis.from);
  const Tensor weight = select(inside, kernel(abs(position - center + 0.5) / stretch), 0);
  const Tensor total = sum(weight, {1}, true);
  return {select(inside, axis.index(position), -1), weight / select(eq(total, 0), 1, total)};
}

Taps linear_antialiased(const Axis& axis) {
  return antialiased(axis, 1, [](const Tensor& distance) { return maximum(1 - distance, 0); });
}

Taps cubic_antialiased(const Axis& axis) {
  return antialiased(axis, 2, [](const Tensor& distance) {
    return cubic_weight(distance, kAntialiasedCubicSharpness);
  });
}

Taps taps_of(Op& op, Filter filter, const Shape& from, const Shape& to, int64_t dim) {
  if (op.overload() == "vec") throw Unsupported("a list of factors");
  constexpr std::array<Op::Name, 3> kFactors{"scales_w", "scales_h", "scales_d"};
  const Op::Name name = from.size() == 3 ? "scales" : kFactors.at(from.size() - 1 - dim);
  const DType dtype = op.result_type().dtype;
  const bool interpolates = op.has("align_corners");
  if (interpolates && !is_float(dtype)) throw Unsupported("interpolation in fixed point");
  Axis axis{op.builder(), interpolates ? math_type(dtype) : DType::kF32, from[dim], to[dim],
            interpolates && op.flag("align_corners")};
  const double factor = op.has(name) && !axis.align_corners ? op.constant(name) : 0;
  if (factor > 0 && factor * static_cast<double>(axis.from) != static_cast<double>(axis.to))
    axis.factor = factor;
  const Taps taps = filter(axis);
  const int64_t rank = std::ssize(from) - dim + 1;
  return {taps.index ? stored(taps.index) : Tensor(),
          taps.weight ? extend_rank(stored(taps.weight), rank) : Tensor()};
}

Results resample(Op& op, Filter filter) {
  Tensor x = op.operand("self");
  const Shape from = x.shape();
  for (int64_t dim = x.rank() - 1; dim >= 2; --dim) {
    const Taps taps = taps_of(op, filter, from, op.result_type().shape, dim);
    if (!taps.index) continue;
    if (!taps.weight) {
      x = take_along(x, dim, flatten(taps.index));
      continue;
    }
    const Tensor terms = take_along(x, dim, taps.index) * taps.weight;
    x = stored(sum(select(reshape(taps.index, taps.weight.shape()) >= 0, terms, 0), {dim + 1}));
  }
  return x;
}

Results resample_backward(Op& op, Filter filter) {
  Tensor grad = op.operand("grad_output");
  const Shape from = op.result_type().shape;
  const Shape to = grad.shape();
  for (int64_t dim = 2; dim < grad.rank(); ++dim) {
    const Taps taps = taps_of(op, filter, from, to, dim);
    if (!taps.index) continue;
    const Tensor spread = unsqueeze(grad, dim + 1);
    grad = sum_along(taps.weight ? spread * taps.weight : spread, dim, taps.index, from[dim]);
  }
  return grad;
}

#define LOWER_RESAMPLING(name, filter, ...)                                        \
  LOWER(name, kLibrary __VA_OPT__(|) __VA_ARGS__) { return resample(op, filter); } \
  LOWER(name##_backward, kLibrary __VA_OPT__(|) __VA_ARGS__) {                     \
    return resample_backward(op, filter);                                          \
  }

LOWER_RESAMPLING(upsample_nearest1d, nearest, kMiniature)
LOWER_RESAMPLING(upsample_nearest2d, nearest, kMiniature | kChannelsLast)
LOWER_RESAMPLING(upsample_nearest3d, nearest, kMiniature)
LOWER_RESAMPLING(_upsample_nearest_exact1d, nearest_exact, kMiniature)
LOWER_RESAMPLING(_upsample_nearest_exact2d, nearest_exact, kMiniature)
LOWER_RESAMPLING(_upsample_nearest_exact3d, nearest_exact, kMiniature)
LOWER_RESAMPLING(upsample_linear1d, linear, kMiniature)
LOWER_RESAMPLING(upsample_bilinear2d, linear, kMiniature | kChannelsLast)
LOWER_RESAMPLING(upsample_trilinear3d, linear, kMiniature)
LOWER_RESAMPLING(upsample_bicubic2d, cubic, kMiniature)
LOWER_RESAMPLING(_upsample_bilinear2d_aa, linear_antialiased)
LOWER_RESAMPLING(_upsample_bicubic2d_aa, cubic_antialiased)

}  // namespace
}  // namespace lazuli::lower
