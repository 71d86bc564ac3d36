#include <numbers>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(relu) {
  const Tensor x = op.operand("self");
  return select(x < 0, 0, x);
}

LOWER(threshold) {
  const Tensor x = op.operand("self");
  return select(x <= op.operand("threshold"), op.operand("value"), x);
}

LOWER(threshold_backward, kPointwise) {
  return select(op.operand("self") <= op.operand("threshold"), 0, op.operand("grad_output"));
}

/// `value` where `x` is positive, and `value * slope` elsewhere.
Tensor leak(const Tensor& x, const Tensor& value, const Tensor& slope) {
  return select(x > 0, value, value * slope);
}

LOWER(leaky_relu, kPointwise) {
  const Tensor x = op.operand("self");
  return leak(x, x, op.operand("negative_slope"));
}

LOWER(leaky_relu_backward, kPointwise) {
  return leak(op.operand("self"), op.operand("grad_output"), op.operand("negative_slope"));
}

LOWER(_prelu_kernel) {
  const Tensor x = op.operand("self");
  return leak(x, x, op.operand("weight"));
}

LOWER(_prelu_kernel_backward) {
  const Tensor x = op.operand("self");
  const Tensor grad = op.operand("grad_output");
  return {leak(x, grad, op.operand("weight")), select(x > 0, 0, x * grad)};
}

LOWER(elu) {
  const Tensor x = op.operand("self");
  const Tensor scale = op.operand("scale");
  const Tensor negative = expm1(x * op.operand("input_scale")) * (op.operand("alpha") * scale);
  return select(x < 0, negative, x * scale);
}

LOWER(elu_backward) {
  const Tensor x = op.operand("self_or_result");
  const Tensor scale = op.operand("scale");
  const Tensor input_scale = op.operand("input_scale");
  const Tensor depth = op.operand("alpha") * scale;
  const Tensor height = op.flag("is_result") ? x + depth : depth * exp(x * input_scale);
  return op.operand("grad_output") * select(x > 0, scale, input_scale * height);
}

LOWER(hardtanh) { return clamp(op.operand("self"), op.operand("min_val"), op.operand("max_val")); }

LOWER(hardtanh_backward) {
  const Tensor x = op.operand("self");
  const Tensor inside = (x > op.operand("min_val")) & (x < op.operand("max_val"));
  return select(inside, op.operand("grad_output"), 0);
}

LOWER(hardsigmoid) { return clamp(op.operand("self") + 3, 0, 6) / 6; }

LOWER(hardsigmoid_backward) {
  return select(abs(op.operand("self")) < 3, op.operand("grad_output") / 6, 0);
}

LOWER(hardswish) {
  const Tensor x = op.operand("self");
  return x * clamp(x + 3, 0, 6) / 6;
}

LOWER(hardswish_backward) {
  const Tensor x = op.operand("self");
  const Tensor grad = op.operand("grad_output");
  return select(x <= -3, 0, select(x >= 3, grad, grad * (x / 3 + 0.5)));
}

/// `value`, or 0 where `self` is within `lambd` of 0.
Tensor shrink(Op& op, const Tensor& value) {
  const auto [x, radius] = promote(op, "self", "lambd");
  return select(abs(x) <= radius, 0, value);
}

LOWER(hardshrink) { return shrink(op, op.operand("self")); }
LOWER(hardshrink_backward) { return shrink(op, op.operand("grad_out")); }
LOWER(softshrink_backward) { return shrink(op, op.operand("grad_output")); }

LOWER(softshrink) {
  const Tensor x = op.operand("self");
  const Tensor radius = op.operand("lambd");
  return select(abs(x) <= radius, 0, x - sign(x) * radius);
}

LOWER(sigmoid) { return sigmoid(float_self(op)); }

LOWER(sigmoid_backward) {
  const Tensor y = op.operand("output");
  return op.operand("grad_output") * (1 - y) * y;
}

LOWER(tanh_backward) {
  const Tensor y = op.operand("output");
  return op.operand("grad_output") * (1 - y * y);
}

LOWER(log_sigmoid_forward) {
  const Tensor x = op.operand("self");
  const Tensor buffer = exp(-abs(x));
  return {minimum(x, 0) - log1p(buffer), buffer};
}

LOWER(log_sigmoid_backward) {
  const Tensor x = op.operand("self");
  const Tensor small = exp(-abs(x));
  const Tensor share = small / (1 + small);
  return op.operand("grad_output") * select(x < 0, 1 - share, share);
}

LOWER(silu) {
  const Tensor x = op.operand("self");
  return x / (1 + exp(-x));
}

LOWER(silu_backward) {
  const Tensor x = op.operand("self");
  const Tensor gate = sigmoid(x);
  return op.operand("grad_output") * gate * (1 + x * (1 - gate));
}

LOWER(softplus) {
  const Tensor x = op.operand("self");
  const Tensor beta = op.operand("beta");
  const Tensor scaled = x * beta;
  return select(scaled > op.operand("threshold"), x, log1p(exp(scaled)) / beta);
}

LOWER(softplus_backward) {
  const Tensor scaled = op.operand("self") * op.operand("beta");
  const Tensor grad = op.operand("grad_output");
  const Tensor power = exp(scaled);
  return select(scaled > op.operand("threshold"), grad, grad * power / (power + 1));
}

LOWER(mish) {
  const Tensor x = op.operand("self");
  return x * tanh(log1p(exp(x)));
}

LOWER(mish_backward) {
  const Tensor x = op.operand("self");
  const Tensor gate = tanh(log1p(exp(x)));
  return op.operand("grad_output") * (gate + x * sigmoid(x) * (1 - gate * gate));
}

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

/// `erf(x / sqrt(2))`, or the approximation of it that the call asks for.
Tensor gelu_curve(const Op& op, const Tensor& x) {
  if (op.text("approximate") != "tanh") return erf(x * kSqrtHalf);
  return tanh(kSqrtTwoOverPi * (x + kGeluCubic * (x * x * x)));
}

LOWER(gelu, kPointwise) {
  const Tensor x = op.operand("self");
  return 0.5 * x * (1 + gelu_curve(op, x));
}

LOWER(gelu_backward, kPointwise) {
  const Tensor x = op.operand("self");
  const Tensor curve = gelu_curve(op, x);
  const Tensor slope = op.text("approximate") == "tanh"
                           ? (1 - curve * curve) * (1 + 3 * kGeluCubic * (x * x))
                           : exp(-0.5 * (x * x));
  return op.operand("grad_output") * (0.5 * (1 + curve + kSqrtTwoOverPi * x * slope));
}

/// The two halves of `x` along `dim`.
std::array<Tensor, 2> halves(const Tensor& x, int64_t dim) {
  const int64_t length = x.size(dim) / 2;
  return {narrow(x, dim, 0, length), narrow(x, dim, length, length)};
}

Shape whole_and_half(const Call& call) {
  const Layout& x = call.operand("self");
  const int64_t dim = call.find("dim")->value;
  return dim < -x.rank() || dim >= x.rank() ? Shape() : Shape{x.size(dim), x.size(dim) / 2};
}

LOWER(glu, kMiniature, .sizes_in_ratio = whole_and_half) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  const auto [value, logit] = halves(x, dim);
  return value * sigmoid(logit);
}

LOWER(glu_backward, kMiniature, .sizes_in_ratio = whole_and_half) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  const auto [value, logit] = halves(x, dim);
  const Tensor gate = sigmoid(logit);
  const Tensor value_grad = op.operand("grad_output") * gate;
  return concatenate({value_grad, value_grad * value * (1 - gate)}, dim);
}

}  // namespace
}  // namespace lazuli::lower
