// Max and average pooling over the last two or three dimensions.

#include <numeric>

#include "ir/dims.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// The op's window over all dimensions of `self`, with the high padding that gives `pooled`.
Window window_of(const Op& op, int64_t dims, const Shape& pooled) {
  const Shape shape = op.type("self").shape;
  const auto extended = [&](Op::Name name, int64_t fill) {
    Shape values = op.integers(name, dims);
    values.insert(values.begin(), shape.size() - dims, fill);
    return values;
  };
  Window window{.sizes = extended("kernel_size", 1), .low = extended("padding", 0)};
  window.strides = op.integers("stride").empty() ? window.sizes : extended("stride", 1);
  window.dilations = op.has("dilation") ? extended("dilation", 1) : Shape(shape.size(), 1);
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t needed =
        (pooled[i] - 1) * window.strides[i] + dilated(window.sizes[i], window.dilations[i]);
    window.high.push_back(needed - window.low[i] - shape[i]);
  }
  return window;
}

/// The `count` windows that adaptive pooling lays over `size` elements, one per row.
struct AdaptiveWindows {
  AdaptiveWindows(Builder& builder, int64_t size, int64_t count) {
    if (size == 0 || count == 0) throw Unsupported("pooling from or to nothing");
    const Tensor window = unsqueeze(positions(builder, count), 1);
    const int64_t longest = (size + 2 * count - 1 - std::gcd(size, count)) / count;
    start = window * size / count;
    end = ((window + 1) * size + count - 1) / count;
    index = stored(start + positions(builder, longest));
  }

  Tensor start;
  Tensor end;
  Tensor index;  ///< runs past `end` in the shorter windows
};

/// `x` with its last `dims` dimensions made one.
Tensor flatten_space(const Tensor& x, int64_t dims) {
  Shape shape = leading(x.shape(), dims);
  shape.push_back(element_count(trailing(x.shape(), dims)));
  return reshape(x, shape);
}

DType position_type(const Shape& plane) {
  return element_count(plane) <= INT32_MAX ? DType::kI32 : DType::kI64;
}

/// Each element's position within its plane, which is what max pooling returns as an index.
Tensor plane_positions(const Tensor& x, int64_t dims) {
  const Shape plane = trailing(x.shape(), dims);
  const Type type{position_type(plane), {element_count(plane)}};
  return broadcast_to(reshape(iota(x.builder(), type, 0), plane), x.shape());
}

/// Of two pairs of value and position, eager takes the last NaN, or else the first maximum.
Tensors keep_maximum(const Tensors& a, const Tensors& b) {
  const Tensor wins = select(is_nan(b[0]), ~is_nan(a[0]) | (b[1] > a[1]),
                             (b[0] > a[0]) | (eq(b[0], a[0]) & (b[1] < a[1])));
  return {select(wins, b[0], a[0]), select(wins, b[1], a[1])};
}

Tensors no_maximum(const Tensors& pairs) {
  Builder& builder = pairs[0].builder();
  return {lowest(builder, pairs[0].dtype()), highest(builder, pairs[1].dtype())};
}

Results max_pool(Op& op, int64_t dims) {
  const Tensor x = op.builder().is_for_accelerator() ? op.tensor("self") : op.operand("self");
  const Tensors pairs{x, plane_positions(x, dims)};
  return reduce_window(pairs, no_maximum(pairs), window_of(op, dims, op.result_type().shape),
                       keep_maximum);
}

Results adaptive_max_pool(Op& op, int64_t dims) {
  const Tensor x = op.operand("self");
  const Shape pooled = op.result_type().shape;
  Tensors best{x, plane_positions(x, dims)};
  for (int64_t dim = x.rank() - 1; dim >= x.rank() - dims; --dim) {
    const AdaptiveWindows windows(op.builder(), x.size(dim), pooled[dim]);
    const Tensor index = minimum(windows.index, windows.end - 1);
    best = reduce({take_along(best[0], dim, index), take_along(best[1], dim, index)},
                  no_maximum(best), {dim + 1}, keep_maximum);
  }
  return best;
}

/// Places each element of `values` where `index` says, in planes of zeros.
Tensor unpool(Op& op, const Tensor& values, const Tensor& index, int64_t dims,
              const Combine& combine) {
  const Tensor planes =
      flatten_space(full(op.builder(), {values.dtype(), op.result_type().shape}, 0), dims);
  return scatter(planes, all_dims(planes),
                 element_indices(flatten_space(index, dims), planes.rank() - 1),
                 flatten_space(values, dims), combine);
}

Results max_pool_backward(Op& op, int64_t dims) {
  return unpool(op, op.operand("grad_output"), op.tensor("indices"), dims, std::plus());
}

/// For each of `size` elements along `dim`, the entry of `x` for one of the windows that may hold
/// it: `back` before the last that starts at or before it. Where there is none, `missing`.
Tensor of_window(const Tensor& x, const Window& window, int64_t dim, int64_t size, int64_t back,
                 int64_t missing) {
  const int64_t stride = window.strides[dim];
  const Tensor repeated =
      reshape(broadcast_to(unsqueeze(x, dim + 1), spliced(x.shape(), dim, {x.size(dim), stride})),
              spliced(x.shape(), dim, {x.size(dim) * stride}));
  Shape low(x.rank()), high(x.rank());
  low[dim] = back * stride - window.low[dim];
  high[dim] = size - low[dim] - repeated.size(dim);
  return pad(repeated, missing, low, high);
}

/// On an accelerator each element asks the few windows that hold it whether it won. That fuses with
/// what follows, where a scatter takes three passes and atomic additions.
Results sliding_max_pool_backward(Op& op, int64_t dims) {
  constexpr int64_t kMostWindows = 9;
  const Shape shape = op.type("self").shape;
  const Window window = window_of(op, dims, op.type("indices").shape);
  Shape overlaps;
  for (size_t i = 0; i < shape.size(); ++i)
    overlaps.push_back((dilated(window.sizes[i], window.dilations[i]) - 1) / window.strides[i] + 1);
  if (!op.builder().is_for_accelerator() || op.builder().is_partitioned() ||
      element_count(overlaps) > kMostWindows) {
    return max_pool_backward(op, dims);
  }
  const Tensor grad = op.operand("grad_output");
  Tensor total = full(op.builder(), {grad.dtype(), shape}, 0);
  const Tensor own = plane_positions(total, dims);
  const Tensor indices = op.tensor("indices", own.dtype());
  for (int64_t n = 0; n < element_count(overlaps); ++n) {
    Tensor share = grad;
    Tensor winner = indices;
    for (int64_t dim = grad.rank() - dims, rest = n; dim < grad.rank(); rest /= overlaps[dim++]) {
      share = of_window(share, window, dim, shape[dim], rest % overlaps[dim], 0);
      winner = of_window(winner, window, dim, shape[dim], rest % overlaps[dim], -1);
    }
    total = total + select(eq(winner, own), share, 0);
  }
  return total;
}

Results max_unpool(Op& op, int64_t dims) {
  const int64_t plane = element_count(trailing(op.result_type().shape, dims));
  return unpool(op, op.tensor("self"), checked_index(op, op.tensor("indices"), plane), dims, {});
}

LOWER(max_pool2d_with_indices, kLibrary | kChannelsLast, .shrink = shrink_pool2d) {
  return max_pool(op, 2);
}
LOWER(max_pool3d_with_indices, kLibrary, .shrink = shrink_pool3d) { return max_pool(op, 3); }
LOWER(adaptive_max_pool2d, kLibrary | kMiniature) { return adaptive_max_pool(op, 2); }
LOWER(adaptive_max_pool3d, kLibrary) { return adaptive_max_pool(op, 3); }
LOWER(max_pool2d_with_indices_backward, kLibrary | kChannelsLast, .shrink = shrink_pool2d) {
  return sliding_max_pool_backward(op, 2);
}
LOWER(max_pool3d_with_indices_backward, kLibrary, .shrink = shrink_pool3d) {
  return sliding_max_pool_backward(op, 3);
}
LOWER(adaptive_max_pool2d_backward, kLibrary | kMiniature) { return max_pool_backward(op, 2); }
LOWER(adaptive_max_pool3d_backward, kLibrary) { return max_pool_backward(op, 3); }
LOWER(fractional_max_pool2d_backward, kLibrary) { return max_pool_backward(op, 2); }
LOWER(fractional_max_pool3d_backward, kLibrary) { return max_pool_backward(op, 3); }
LOWER(max_unpool2d, kLibrary | kMayFail) { return max_unpool(op, 2); }
LOWER(max_unpool3d, kLibrary | kMayFail) { return max_unpool(op, 3); }

Tensor window_sums(const Tensor& x, const Window& window) {
  const auto add = [](const Tensors& a, const Tensors& b) { return Tensors{a[0] + b[0]}; };
  return reduce_window({x}, {scalar(x.builder(), x.dtype(), 0)}, window, add)[0];
}

/// Divides each element of `pooled` by what its window counts as its size.
Tensor averaged(Op& op, const Tensor& pooled, const Window& window, int64_t dims) {
  if (op.has("divisor_override")) return pooled / op.integer("divisor_override");
  const Shape shape = op.type("self").shape;
  Tensor count = scalar(op.builder(), DType::kI64, 1);
  for (int64_t dim = pooled.rank() - dims; dim < pooled.rank(); ++dim) {
    const int64_t margin = op.flag("count_include_pad") ? window.low[dim] : 0;
    const Tensor start =
        positions(op.builder(), pooled.size(dim)) * window.strides[dim] - window.low[dim];
    const Tensor length =
        minimum(start + window.sizes[dim], shape[dim] + margin) - maximum(start, -margin);
    count = unsqueeze(count, count.rank()) * length;
  }
  return pooled / convert(count, pooled.dtype());
}

Results avg_pool(Op& op, int64_t dims) {
  const Window window = window_of(op, dims, op.result_type().shape);
  return averaged(op, window_sums(op.operand("self"), window), window, dims);
}

Results avg_pool_backward(Op& op, int64_t dims) {
  const Tensor grad = op.operand("grad_output");
  const Window window = window_of(op, dims, grad.shape());
  Window spread{.sizes = window.sizes, .input_dilations = window.strides};
  for (const int64_t dim : all_dims(grad)) {
    spread.low.push_back(window.sizes[dim] - 1 - window.low[dim]);
    spread.high.push_back(window.sizes[dim] - 1 - window.high[dim]);
  }
  return window_sums(stored(averaged(op, grad, window, dims)), spread);
}

LOWER(avg_pool2d, kLibrary | kChannelsLast, .shrink = shrink_pool2d) { return avg_pool(op, 2); }
LOWER(avg_pool3d, kLibrary, .shrink = shrink_pool3d) { return avg_pool(op, 3); }
LOWER(avg_pool2d_backward, kLibrary | kChannelsLast, .shrink = shrink_pool2d) {
  return avg_pool_backward(op, 2);
}
LOWER(avg_pool3d_backward, kLibrary, .shrink = shrink_pool3d) { return avg_pool_backward(op, 3); }

Results adaptive_avg_pool(Op& op, int64_t dims) {
  Tensor x = op.operand("self");
  const Shape pooled = op.result_type().shape;
  for (int64_t dim = x.rank() - dims; dim < x.rank(); ++dim) {
    if (x.size(dim) % pooled[dim] == 0) {
      x = mean(reshape(x, spliced(x.shape(), dim, {pooled[dim], x.size(dim) / pooled[dim]})),
               {dim + 1});
      continue;
    }
    const AdaptiveWindows windows(op.builder(), x.size(dim), pooled[dim]);
    const int64_t rank = x.rank() - dim + 1;
    const Tensor members = select(extend_rank(windows.index < windows.end, rank),
                                  take_along(x, dim, windows.index), 0);
    x = sum(members / extend_rank(convert(windows.end - windows.start, x.dtype()), rank),
            {dim + 1});
  }
  return x;
}

Results adaptive_avg_pool_backward(Op& op, int64_t dims) {
  Tensor grad = op.operand("grad_output");
  const Shape shape = op.result_type().shape;
  for (int64_t dim = grad.rank() - dims; dim < grad.rank(); ++dim) {
    const AdaptiveWindows windows(op.builder(), shape[dim], grad.size(dim));
    const Tensor length =
        extend_rank(convert(windows.end - windows.start, grad.dtype()), grad.rank() - dim + 1);
    const Tensor shares = broadcast_to(unsqueeze(grad, dim + 1) / length,
                                       spliced(grad.shape(), dim, windows.index.shape()));
    grad = shape[dim] % grad.size(dim) == 0
               ? reshape(shares, spliced(grad.shape(), dim, {shape[dim]}))
               : sum_along(shares, dim, select(windows.index < windows.end, windows.index, -1),
                           shape[dim]);
  }
  return grad;
}

LOWER(_adaptive_avg_pool2d, kLibrary | kChannelsLast | kMiniature) {
  return adaptive_avg_pool(op, 2);
}
LOWER(_adaptive_avg_pool3d, kLibrary) { return adaptive_avg_pool(op, 3); }
LOWER(_adaptive_avg_pool2d_backward, kLibrary | kChannelsLast | kMiniature) {
  return adaptive_avg_pool_backward(op, 2);
}
LOWER(_adaptive_avg_pool3d_backward, kLibrary) { return adaptive_avg_pool_backward(op, 3); }

}  // namespace
}  // namespace lazuli::lower
