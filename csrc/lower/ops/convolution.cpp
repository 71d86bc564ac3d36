// Convolutions of any rank. A transposed one is the input gradient of a plain one.

#include "ir/contraction.h"
#include "ir/dims.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

double convolution_cost(const Call& call) {
  const bool is_backward = call.has_tensor("grad_output");
  const Layout& result = is_backward ? call.operand("grad_output") : call.outputs[0].layout;
  const Layout& weight = call.operand("weight");
  const int64_t per_element = weight.numel() / std::max<int64_t>(weight.size(0), 1);
  return (is_backward ? 2.0 : 1.0) * static_cast<double>(result.numel() * per_element);
}

Tensor swap_first_two(const Tensor& x) { return move_dims(x, 0, 1); }

/// Exchanges the first two dimensions within each group of the first one.
Tensor swap_within_groups(const Tensor& x, int64_t groups) {
  const int64_t members = x.size(0) / groups;
  Shape swapped = x.shape();
  swapped[0] = groups * x.size(1);
  swapped[1] = members;
  return reshape(move_dims(reshape(x, spliced(x.shape(), 0, {groups, members})), 1, 2), swapped);
}

/// A plain convolution and its two gradients. Each takes the shape of its result.
class Convolution {
 public:
  explicit Convolution(const Op& op)
      : dims_(std::ssize(op.type("weight").shape) - 2),
        groups_(op.integer("groups")),
        strides_(op.integers("stride", dims_)),
        padding_(op.integers("padding", dims_)),
        dilations_(op.integers("dilation", dims_)) {}

  Tensor output(const Tensor& input, const Tensor& weight, const Shape& shape) const {
    return slide(input, weight, {.strides = strides_, .low = padding_, .dilations = dilations_},
                 shape);
  }

  Tensor input_gradient(const Tensor& grad, const Tensor& weight, const Shape& shape) const {
    if (grad.builder().platform == Platform::kCuda && groups_ > 1 && element_count(strides_) > 1 &&
        element_count(dilations_) == 1 && grad.numel() > 0) {
      return input_gradient_by_phase(grad, weight, shape);
    }
    Shape low;
    for (int64_t i = 0; i < dims_; ++i) {
      low.push_back(dilated(weight.size(i + 2), dilations_[i]) - 1 - padding_[i]);
    }
    const Tensor kernel = reverse(swap_within_groups(weight, groups_), dim_range(2, weight.rank()));
    return slide(grad, kernel,
                 {.strides = Shape(dims_, 1),
                  .low = low,
                  .dilations = dilations_,
                  .input_dilations = strides_},
                 shape);
  }

  /// The batch takes the place of the channels, and `grad` that of the kernel.
  Tensor weight_gradient(const Tensor& input, const Tensor& grad, const Shape& shape) const {
    const Window window{.strides = dilations_, .low = padding_, .dilations = strides_};
    const Tensor kernel = swap_first_two(grad);
    // XLA gives cuDNN a grouped gradient only in this form.
    if (input.builder().platform == Platform::kCuda && !input.builder().is_partitioned()) {
      const Tensor x = swap_first_two(input);
      return swap_first_two(convolution(x, kernel, padded(window, x, kernel, shape), 1, groups_));
    }
    const Tensor by_channel = swap_first_two(swap_within_groups(swap_first_two(input), groups_));
    return swap_first_two(slide(by_channel, kernel, window, shape));
  }

 private:
  /// XLA gives cuDNN no grouped gradient, and would convolve over `grad` stuffed with zeros. So
  /// each position within a stride, a phase, gets a channel and a smaller kernel of its own.
  Tensor input_gradient_by_phase(const Tensor& grad, const Tensor& weight,
                                 const Shape& shape) const {
    const Tensor swapped = swap_within_groups(weight, groups_);
    const int64_t channels = swapped.size(0);
    Shape extra(weight.rank()), split{channels, swapped.size(1)}, reach;
    Shape kernel_shape{channels * element_count(strides_), swapped.size(1)};
    Shape phases_first{0}, taps{1};
    for (int64_t i = 0; i < dims_; ++i) {
      const int64_t count = (weight.size(i + 2) + strides_[i] - 1) / strides_[i];
      extra[i + 2] = count * strides_[i] - weight.size(i + 2);
      split.insert(split.end(), {count, strides_[i]});
      taps.push_back(2 + 2 * i);
      phases_first.push_back(3 + 2 * i);
      kernel_shape.push_back(count);
      reach.push_back(count - 1);
    }
    phases_first.insert(phases_first.end(), taps.begin(), taps.end());
    const Tensor kernel = reshape(
        transpose(reshape(pad(swapped, 0, Shape(weight.rank()), extra), split), phases_first),
        kernel_shape);
    const Tensor phases = convolution(grad, reverse(kernel, dim_range(2, weight.rank())),
                                      {.low = reach, .high = reach}, groups_);

    Shape by_phase = strides_, interleaved{0, 1}, joined{grad.size(0), channels}, low(2), high(2);
    by_phase.insert(by_phase.begin(), channels);
    for (int64_t i = 0; i < dims_; ++i) {
      interleaved.insert(interleaved.end(), {2 + dims_ + i, 2 + i});
      joined.push_back(phases.size(i + 2) * strides_[i]);
      low.push_back(-padding_[i]);
      high.push_back(shape[i + 2] + padding_[i] - joined.back());
    }
    const Tensor whole =
        transpose(reshape(phases, spliced(phases.shape(), 1, by_phase)), interleaved);
    return pad(reshape(whole, joined), 0, low, high);
  }

  Tensor slide(const Tensor& x, const Tensor& kernel, const Window& window,
               const Shape& shape) const {
    return convolution(x, kernel, padded(window, x, kernel, shape), groups_);
  }

  /// `window`, with the high padding that gives the spatial sizes of `shape`.
  Window padded(Window window, const Tensor& x, const Tensor& kernel, const Shape& shape) const {
    const Shape spacing = or_default(window.input_dilations, dims_, 1);
    for (int64_t i = 0; i < dims_; ++i) {
      const int64_t needed =
          (shape[i + 2] - 1) * window.strides[i] + dilated(kernel.size(i + 2), window.dilations[i]);
      const int64_t least = needed - window.low[i] - dilated(x.size(i + 2), spacing[i]);
      // cuDNN pads both ends alike. For anything else XLA makes a copy.
      const int64_t spare = window.low[i] - least;
      window.high.push_back(spare >= 0 && spare < window.strides[i] ? window.low[i] : least);
    }
    return window;
  }

  int64_t dims_;
  int64_t groups_;
  Shape strides_;
  Shape padding_;
  Shape dilations_;
};

/// It is narrowed at once: XLA knows a gradient by the `reverse` that comes right before it.
Tensor factor(Op& op, Op::Name name) {
  const DType dtype = op.type(name).dtype;
  if (!is_float(dtype) && op.builder().is_for_accelerator())
    throw Unsupported("accelerators convolve only floats");
  return as_factor(op.tensor(name, math_type(dtype)));
}

LOWER(convolution, kLibrary | kLayer, .multiply_adds = convolution_cost,
      .shrink = shrink_convolution) {
  const Convolution plain(op);
  const Tensor input = factor(op, "input");
  const Tensor weight = factor(op, "weight");
  const Shape shape = op.result_type().shape;
  const Tensor output = op.flag("transposed") ? plain.input_gradient(input, weight, shape)
                                              : plain.output(input, weight, shape);
  return op.has("bias") ? output + broadcast_in_dim(op.operand("bias"), shape, {1}) : output;
}

LOWER(convolution_backward, kLibrary, .multiply_adds = convolution_cost,
      .shrink = shrink_convolution) {
  const Convolution plain(op);
  const bool transposed = op.flag("transposed");
  const Tensor grad = factor(op, "grad_output");
  Tensors grads(3);
  if (op.wants(0)) {
    const Tensor weight = factor(op, "weight");
    const Shape shape = op.type("input").shape;
    grads[0] =
        transposed ? plain.output(grad, weight, shape) : plain.input_gradient(grad, weight, shape);
  }
  if (op.wants(1)) {
    const Tensor input = factor(op, "input");
    const Shape shape = op.type("weight").shape;
    grads[1] = transposed ? plain.weight_gradient(grad, input, shape)
                          : plain.weight_gradient(input, grad, shape);
  }
  if (op.wants(2))
    grads[2] = sum(convert(grad, math_type(grad.dtype())), other_dims(grad.rank(), {1}));
  return grads;
}

}  // namespace
}  // namespace lazuli::lower
