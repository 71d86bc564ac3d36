// Batch norm. With the channels innermost each is a column of a matrix, and else a plane per image.

#include "kernels/simd/columns.h"
#include "kernels/simd/epilogue.h"
#include "kernels/simd/rows.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

float& at_channel(const Slot& x, const Arguments& in, int64_t c) { return x(in)[c * x.stride(0)]; }

int64_t plane_of(const Slot& x) { return x.numel() / x.size(0) / x.size(1); }

/// Whether these lie alike, in one of the two ways. Absent ones pass.
bool lie_well(std::initializer_list<Slot> slots) {
  const Slot& x = *slots.begin();
  return std::ranges::all_of(slots, [&](const Slot& other) {
    return !other || (x.is_channels_last() ? other.is_channels_last()
                                           : other.is_contiguous() && plane_of(x) >= 4 * kLanes);
  });
}

/// The sum of `element(index, lanes)` over the planes of one channel.
template <class Element>
INLINE double channel_sum(const Slot& x, int64_t c, Element element) {
  const int64_t plane = plane_of(x);
  double sum = 0;
  for (int64_t first = c * plane; first < x.numel(); first += x.size(1) * plane)
    sum += row_sum(plane, [=](int64_t i, int64_t n) { return element(first + i, n); });
  return sum;
}

template <class Body>
void for_each_channel(const Slot& x, Body body) {
  in_pieces(x.size(1), 6 * x.numel() / x.size(1), [&](Range channels) {
    for (int64_t c = channels.begin; c < channels.end; ++c) body(c);
  });
}

std::vector<Moments> channel_moments(const Slot& input, const float* x) {
  const int64_t count = input.numel() / input.size(1);
  if (input.is_channels_last()) return column_moments(x, count, input.size(1));
  std::vector<Moments> moments(input.size(1));
  for_each_channel(input, [&](int64_t c) {
    const auto mean_of = [&](auto element) {
      return channel_sum(input, c, element) / static_cast<double>(count);
    };
    const auto center =
        static_cast<float>(mean_of([=](int64_t at, int64_t n) { return load(x + at, n); }));
    const auto distance = [=](int64_t at, int64_t n) { return load(x + at, n) - center; };
    const double rest = mean_of(distance);
    const double squares =
        mean_of([=](int64_t at, int64_t n) { return distance(at, n) * distance(at, n); });
    moments[c] = {std::isfinite(rest) ? center + rest : center,
                  std::max(squares - rest * rest, 0.0)};
  });
  return moments;
}

std::array<std::vector<double>, 2> channel_gradient_sums(const Slot& input, const float* g,
                                                         const float* x, const float* centers) {
  const int64_t channels = input.size(1);
  if (input.is_channels_last())
    return gradient_sums(g, x, centers, input.numel() / channels, channels);
  std::array sums{std::vector<double>(channels), std::vector<double>(channels)};
  for_each_channel(input, [&](int64_t c) {
    sums[0][c] = channel_sum(input, c, [=](int64_t at, int64_t n) { return load(g + at, n); });
    sums[1][c] = channel_sum(input, c, [=, center = centers[c]](int64_t at, int64_t n) {
      return load(g + at, n) * (load(x + at, n) - center);
    });
  });
  return sums;
}

/// Sets `out` to `element(index, lanes, own)`, where `own` picks from an array over the channels.
template <class Element>
void fill_channels(const Slot& x, float* out, Element element) {
  const int64_t channels = x.size(1);
  if (x.is_channels_last()) {
    return fill_columns(x.numel() / channels, channels, out, [=](int64_t at, int64_t c, int64_t n) {
      return element(at, n, [c](const float* numbers) { return load(numbers + c); });
    });
  }
  const int64_t plane = plane_of(x);
  in_pieces(x.numel() / plane, 6 * plane, [&](Range planes) {
    for (int64_t i = planes.begin; i < planes.end; ++i) {
      fill_row(plane, out + i * plane, [=, c = i % channels](int64_t at, int64_t n) {
        return element(i * plane + at, n, [c](const float* numbers) { return splat(numbers[c]); });
      });
    }
  });
}

}  // namespace

Kernel batch_norm(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot output = site.result(0);
  if (site.integer("training") == 0 || !lie_well({input, output})) return {};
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
    const std::vector<Moments> moments = channel_moments(input, x);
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
    const Epilogue clamp{.low = static_cast<float>(low(in)), .high = static_cast<float>(high(in))};
    fill_channels(
        input, output(in),
        [=, scale = scales.data(), shift = shifts.data()](int64_t at, int64_t n, auto own) {
          return clamp((load(x + at, n) - own(center)) * own(scale) + own(shift), 0);
        });
  };
}

Kernel batch_norm_backward(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot gradient = site.tensor("grad_out");
  const Slot dx = site.result(0);
  if (site.integer("train") == 0 || !site.has("save_mean") || !site.has("save_invstd") ||
      !lie_well({input, gradient, dx}) || gradient.sizes != input.sizes) {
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
    const auto [totals, along_x] = channel_gradient_sums(input, g, x, center);
    for (int64_t c = 0; c < channels; ++c) {
      const float inverse = at_channel(inverses, in, c);
      mean_g[c] = static_cast<float>(totals[c] / count);
      slope[c] = static_cast<float>(along_x[c] * inverse * inverse / count);
      scale[c] = inverse * (weight ? at_channel(weight, in, c) : 1);
      if (dw) dw(in)[c] = static_cast<float>(along_x[c] * inverse);
      if (db) db(in)[c] = static_cast<float>(totals[c]);
    }
    if (!dx) return;
    fill_channels(input, dx(in), [=](int64_t at, int64_t n, auto own) {
      const Floats distance = load(x + at, n) - own(center);
      return (load(g + at, n) - own(mean_g) - distance * own(slope)) * own(scale);
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
