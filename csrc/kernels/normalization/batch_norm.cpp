// Batch norm with the channels innermost, so that each is a column of a matrix.

#include "kernels/simd/columns.h"
#include "kernels/simd/epilogue.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

float& at_channel(const Slot& x, const Arguments& in, int64_t c) { return x(in)[c * x.stride(0)]; }

}  // namespace

Kernel batch_norm(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot output = site.result(0);
  if (site.integer("training") == 0 || !input.is_channels_last() || !output.is_channels_last())
    return {};
  return [input, output, means = site.result(1), inverses = site.result(2),
          weight = site.tensor("weight"), bias = site.tensor("bias"),
          running_mean = site.tensor("running_mean"), running_var = site.tensor("running_var"),
          momentum = site.number("momentum"), eps = site.number("eps"),
          low = site.number("low", -kInfinity),
          high = site.number("high", kInfinity)](const Arguments& in) {
    const int64_t channels = input.size(1);
    const int64_t rows = input.numel() / channels;
    const auto count = static_cast<double>(rows);
    const float* x = input(in);
    const std::vector<Moments> moments = column_moments(x, rows, channels);
    std::vector<float> centers = per_column(channels);
    const float* center = centers.data();
    std::vector<float> scales = per_column(channels);
    std::vector<float> shifts = per_column(channels);
    for (int64_t c = 0; c < channels; ++c) {
      const auto [mean, variance] = moments[c];
      const double inverse = variance == 0 && eps(in) == 0 ? 0 : 1 / std::sqrt(variance + eps(in));
      means(in)[c] = centers[c] = static_cast<float>(mean);
      inverses(in)[c] = static_cast<float>(inverse);
      scales[c] = static_cast<float>(inverse * (weight ? at_channel(weight, in, c) : 1));
      shifts[c] = bias ? at_channel(bias, in, c) : 0;
      const auto track = [&](const Slot& running, double now) {
        if (!running) return;
        float& average = at_channel(running, in, c);
        average = static_cast<float>(momentum(in) * now + (1 - momentum(in)) * average);
      };
      track(running_mean, centers[c]);
      track(running_var, variance * count / (count - 1));
    }
    const Epilogue epilogue{scales.data(), shifts.data(), static_cast<float>(low(in)),
                            static_cast<float>(high(in))};
    fill_columns(rows, channels, output(in), [=](int64_t at, int64_t c, int64_t n) {
      return epilogue(load(x + at, n) - load(center + c), c);
    });
  };
}

Kernel batch_norm_backward(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot gradient = site.tensor("grad_out");
  const Slot dx = site.result(0);
  if (site.integer("train") == 0 || !site.has("save_mean") || !site.has("save_invstd") ||
      !input.is_channels_last() || !gradient.is_channels_last() || gradient.sizes != input.sizes ||
      (dx && !dx.is_channels_last())) {
    return {};
  }
  return [input, gradient, dx, dw = site.result(1), db = site.result(2),
          weight = site.tensor("weight"), means = site.tensor("save_mean"),
          inverses = site.tensor("save_invstd")](const Arguments& in) {
    const int64_t channels = input.size(1);
    const int64_t rows = input.numel() / channels;
    const auto count = static_cast<double>(rows);
    const float* x = input(in);
    const float* g = gradient(in);
    std::vector<float> numbers = per_column(4 * channels);
    float* center = numbers.data();
    float* mean_g = center + channels;
    float* slope = mean_g + channels;
    float* scale = slope + channels;
    for (int64_t c = 0; c < channels; ++c) center[c] = at_channel(means, in, c);
    const auto [totals, along_x] = gradient_sums(g, x, center, rows, channels);
    for (int64_t c = 0; c < channels; ++c) {
      const float inverse = at_channel(inverses, in, c);
      mean_g[c] = static_cast<float>(totals[c] / count);
      slope[c] = static_cast<float>(along_x[c] * inverse * inverse / count);
      scale[c] = inverse * (weight ? at_channel(weight, in, c) : 1);
      if (dw) dw(in)[c] = static_cast<float>(along_x[c] * inverse);
      if (db) db(in)[c] = static_cast<float>(totals[c]);
    }
    if (!dx) return;
    fill_columns(rows, channels, dx(in), [=](int64_t at, int64_t c, int64_t n) {
      const Floats distance = load(x + at, n) - load(center + c);
      return (load(g + at, n) - load(mean_g + c) - distance * load(slope + c)) * load(scale + c);
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
