// Ops that add borders to a tensor.

#include <algorithm>

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(constant_pad_nd, kChannelsLast | kComplex, .shrink = shrink_padding) {
  const Tensor x = op.tensor("self");
  const Shape amounts = op.integers("pad");
  Shape low(x.rank());
  Shape high(x.rank());
  for (size_t i = 0; i < amounts.size() / 2; ++i) {
    low[x.rank() - 1 - i] = amounts[2 * i];
    high[x.rank() - 1 - i] = amounts[2 * i + 1];
  }
  return pad(x, op.tensor("value", x.dtype()), low, high);
}

/// Maps positions, some of them beyond the ends, into [0, `last`].
using Border = Tensor (*)(const Tensor& position, int64_t last);

Tensor reflect(const Tensor& position, int64_t last) { return last - abs(last - abs(position)); }
Tensor replicate(const Tensor& position, int64_t last) { return clamp(position, 0, last); }

/// Pads `self` with its own elements, or takes the gradient of that.
Results pad_from_inside(Op& op, int64_t dims, Border border) {
  const bool backward = op.has("grad_output");
  const Shape shape = op.type("self").shape;
  const Shape amounts = op.integers("padding", 2 * dims);
  Tensor x = backward ? op.operand("grad_output") : op.tensor("self");
  for (int64_t i = 0; i < dims; ++i) {
    const int64_t dim = x.rank() - 1 - i;
    const int64_t low = amounts[2 * i];
    const int64_t high = amounts[2 * i + 1];
    if (low == 0 && high == 0) continue;
    const Tensor source =
        border(positions(op.builder(), low + shape[dim] + high) - low, shape[dim] - 1);
    x = backward ? sum_along(x, dim, source, shape[dim]) : take_along(x, dim, source);
  }
  return x;
}

#define LOWER_PADDING(name, dims, border, traits)                                             \
  LOWER(name, traits, .shrink = shrink_padding) { return pad_from_inside(op, dims, border); } \
  LOWER(name##_backward, traits, .shrink = shrink_padding) {                                  \
    return pad_from_inside(op, dims, border);                                                 \
  }

LOWER_PADDING(reflection_pad1d, 1, reflect, kLibrary)
LOWER_PADDING(reflection_pad2d, 2, reflect, kLibrary | kChannelsLast)
LOWER_PADDING(reflection_pad3d, 3, reflect, kLibrary)
LOWER_PADDING(replication_pad1d, 1, replicate, kLibrary)
LOWER_PADDING(replication_pad2d, 2, replicate, kLibrary | kChannelsLast)
LOWER_PADDING(replication_pad3d, 3, replicate, kLibrary)

}  // namespace
}  // namespace lazuli::lower
