// Batch norm in training, channels first. ATen sums element by element in float64; this sums short
// runs in vectors, and only their totals in float64, and it finishes a channel while it is cached.

#include <ATen/ops/empty.h>

#include <cmath>

#include "run/kernels/tuned.h"
#include "run/threads.h"

namespace lazuli::run::tuned {
namespace {

using at::Tensor;

/// The positions of one channel's elements in a contiguous tensor.
struct Channel {
  Channel(const Tensor& x, int64_t channel)
      : batch(x.size(0)),
        plane(x.numel() / batch / x.size(1)),
        step(plane * x.size(1)),
        first(channel * plane) {}

  double count() const { return static_cast<double>(batch * plane); }

  template <class Term>
  double sum(Term term) const {
    constexpr int64_t kRun = 256;
    double total = 0;
    for (int64_t n = 0, start = first; n < batch; ++n, start += step) {
      for (int64_t run = start; run < start + plane; run += kRun) {
        const int64_t end = std::min(run + kRun, start + plane);
        float partial = 0;
#pragma omp simd reduction(+ : partial) simdlen(8)
        for (int64_t i = run; i < end; ++i) partial += term(i);
        total += partial;
      }
    }
    return total;
  }

  template <class Element>
  void fill(float* out, Element element) const {
    for (int64_t n = 0, start = first; n < batch; ++n, start += step) {
#pragma omp simd
      for (int64_t i = start; i < start + plane; ++i) out[i] = element(i);
    }
  }

  int64_t batch, plane, step, first;
};

Tensor tensor_or_none(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : Tensor();
}

float& at_channel(const Tensor& x, int64_t channel) {
  return static_cast<float*>(x.data_ptr())[channel * x.stride(0)];
}

bool is_channels_first(const Tensor& x) {
  constexpr int64_t kSmallestPlane = 8;
  return x.is_contiguous() && x.numel() >= kSmallestPlane * x.size(0) * x.size(1);
}

}  // namespace

bool native_batch_norm(torch::jit::Stack& stack) {
  const Tensor input = stack[0].toTensor();
  if (!stack[5].toBool() || !is_channels_first(input)) return false;
  const Tensor weight = tensor_or_none(stack[1]);
  const Tensor bias = tensor_or_none(stack[2]);
  const Tensor running_mean = tensor_or_none(stack[3]);
  const Tensor running_var = tensor_or_none(stack[4]);
  const double momentum = stack[6].toDouble();
  const double eps = stack[7].toDouble();
  const Tensor output = at::empty(input.sizes(), input.options());
  const Tensor means = at::empty({input.size(1)}, input.options());
  const Tensor inverse_deviations = at::empty({input.size(1)}, input.options());
  const float* x = input.const_data_ptr<float>();

  run_in_parallel(input.size(1), [&](int64_t c) {
    const Channel channel(input, c);
    // Summing distances from one element keeps a large mean from swamping a small variance.
    const float pivot = std::isfinite(x[channel.first]) ? x[channel.first] : 0;
    const auto mean = static_cast<float>(
        pivot + channel.sum([=](int64_t i) { return x[i] - pivot; }) / channel.count());
    const double squares = channel.sum([=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const auto inverse = static_cast<float>(
        squares == 0 && eps == 0 ? 0 : 1 / std::sqrt(squares / channel.count() + eps));
    const float scale = inverse * (weight.defined() ? at_channel(weight, c) : 1);
    const float shift = bias.defined() ? at_channel(bias, c) : 0;
    channel.fill(output.mutable_data_ptr<float>(),
                 [=](int64_t i) { return (x[i] - mean) * scale + shift; });
    at_channel(means, c) = mean;
    at_channel(inverse_deviations, c) = inverse;
    const auto track = [&](const Tensor& running, double now) {
      if (!running.defined()) return;
      at_channel(running, c) =
          static_cast<float>(momentum * now + (1 - momentum) * at_channel(running, c));
    };
    track(running_mean, mean);
    track(running_var, squares / (channel.count() - 1));
  });
  stack = {output, means, inverse_deviations};
  return true;
}

bool native_batch_norm_backward(torch::jit::Stack& stack) {
  const Tensor grad_output = stack[0].toTensor();
  const Tensor input = stack[1].toTensor();
  const Tensor weight = tensor_or_none(stack[2]);
  const Tensor means = tensor_or_none(stack[5]);
  const Tensor inverse_deviations = tensor_or_none(stack[6]);
  if (!stack[7].toBool() || !is_channels_first(input) || !grad_output.is_contiguous() ||
      grad_output.sizes() != input.sizes() || !means.defined() || !inverse_deviations.defined()) {
    return false;
  }
  const Tensor grad_input = at::empty(input.sizes(), input.options());
  const Tensor grad_weight = at::empty({input.size(1)}, input.options());
  const Tensor grad_bias = at::empty({input.size(1)}, input.options());
  const float* x = input.const_data_ptr<float>();
  const float* g = grad_output.const_data_ptr<float>();

  run_in_parallel(input.size(1), [&](int64_t c) {
    const Channel channel(input, c);
    const float mean = at_channel(means, c);
    const float inverse = at_channel(inverse_deviations, c);
    const double total = channel.sum([=](int64_t i) { return g[i]; });
    const double along_x = channel.sum([=](int64_t i) { return g[i] * (x[i] - mean); });
    const auto mean_g = static_cast<float>(total / channel.count());
    const auto slope = static_cast<float>(along_x * inverse * inverse / channel.count());
    const float scale = inverse * (weight.defined() ? at_channel(weight, c) : 1);
    channel.fill(grad_input.mutable_data_ptr<float>(),
                 [=](int64_t i) { return (g[i] - mean_g - (x[i] - mean) * slope) * scale; });
    at_channel(grad_weight, c) = static_cast<float>(along_x * inverse);
    at_channel(grad_bias, c) = static_cast<float>(total);
  });
  stack = {grad_input, grad_weight, grad_bias};
  return true;
}

}  // namespace lazuli::run::tuned
