// Group norm with the channels innermost. Sums are taken per image and channel, and then per group.

#include <cmath>
#include <span>

#include "kernels/simd/columns.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// Calls `body(image)` on each. Few images share their own rows among the threads instead.
template <class Body>
void for_each_image(const Slot& x, Body body) {
  const int64_t count = x.size(0);
  const bool is_even = count % thread_count() == 0 || count >= 4 * thread_count();
  in_pieces(is_even ? count : 1, 8 * x.numel() / count, [&](Range images) {
    for (int64_t n = images.begin; n < (is_even ? images.end : count); ++n) body(n);
  });
}

}  // namespace

Kernel group_norm(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot weight = site.tensor("weight");
  const Slot bias = site.tensor("bias");
  const Slot output = site.result(0);
  const int64_t channels = site.integer("C");
  if (!input.is_channels_last() || !output.is_channels_last() ||
      input.size(0) != site.integer("N") || input.size(1) != channels ||
      !are_contiguous({weight, bias})) {
    return {};
  }
  return [=, means = site.result(1), inverses = site.result(2), rows = site.integer("HxW"),
          groups = site.integer("group"), eps = site.number("eps")](const Arguments& in) {
    for_each_image(input, [&](int64_t image) {
      const int64_t width = channels / groups;
      const float* x = input(in) + image * rows * channels;
      const std::vector<Moments> moments = column_moments(x, rows, channels);
      std::vector<float> numbers = per_column(3 * channels);
      float* center = numbers.data();
      float* scale = center + channels;
      float* shift = scale + channels;
      for (int64_t group = 0; group < groups; ++group) {
        const auto own = std::span(moments).subspan(group * width, width);
        double mean = 0;
        double variance = 0;
        for (const Moments& m : own) mean += m.mean / static_cast<double>(width);
        for (const Moments& m : own)
          variance += (m.variance + (m.mean - mean) * (m.mean - mean)) / static_cast<double>(width);
        const auto inverse = static_cast<float>(1 / std::sqrt(variance + eps(in)));
        means(in)[image * groups + group] = static_cast<float>(mean);
        inverses(in)[image * groups + group] = inverse;
        for (int64_t c = group * width; c < (group + 1) * width; ++c) {
          center[c] = static_cast<float>(mean);
          scale[c] = weight ? inverse * weight(in)[c] : inverse;
          shift[c] = bias ? bias(in)[c] : 0;
        }
      }
      fill_columns(rows, channels, output(in) + image * rows * channels,
                   [=](int64_t at, int64_t c, int64_t n) {
                     return (load(x + at, n) - load(center + c)) * load(scale + c) +
                            load(shift + c);
                   });
    });
  };
}

Kernel group_norm_backward(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot gradient = site.tensor("grad_out");
  const Slot weight = site.tensor("weight");
  const Slot means = site.tensor("mean");
  const Slot inverses = site.tensor("rstd");
  const Slot dx = site.result(0);
  const int64_t channels = site.integer("C");
  if (!input.is_channels_last() || !gradient.is_channels_last() || gradient.sizes != input.sizes ||
      (dx && !dx.is_channels_last()) || input.size(0) != site.integer("N") ||
      input.size(1) != channels || !are_contiguous({weight, means, inverses})) {
    return {};
  }
  return [=, dw = site.result(1), db = site.result(2), rows = site.integer("HxW"),
          groups = site.integer("group")](const Arguments& in) {
    std::vector<std::array<std::vector<double>, 2>> sums(input.size(0));
    for_each_image(input, [&](int64_t image) {
      const int64_t width = channels / groups;
      const float* x = input(in) + image * rows * channels;
      const float* g = gradient(in) + image * rows * channels;
      std::vector<float> numbers = per_column(4 * channels);
      float* center = numbers.data();
      float* scale = center + channels;
      float* slope = scale + channels;
      float* shift = slope + channels;
      for (int64_t c = 0; c < channels; ++c) center[c] = means(in)[image * groups + c / width];
      auto& [totals, along_x] = sums[image] = gradient_sums(g, x, center, rows, channels);
      for (int64_t group = 0; group < groups; ++group) {
        const double inverse = inverses(in)[image * groups + group];
        const double share = inverse / static_cast<double>(rows * width);
        double total = 0;
        double along = 0;
        for (int64_t c = group * width; c < (group + 1) * width; ++c) {
          const double gain = weight ? weight(in)[c] : 1;
          along_x[c] *= inverse;
          total += gain * totals[c];
          along += gain * along_x[c];
          scale[c] = static_cast<float>(gain * inverse);
        }
        std::fill_n(slope + group * width, width, static_cast<float>(along * inverse * share));
        std::fill_n(shift + group * width, width, static_cast<float>(total * share));
      }
      if (!dx) return;
      fill_columns(rows, channels, dx(in) + image * rows * channels,
                   [=](int64_t at, int64_t c, int64_t n) {
                     return load(g + at, n) * load(scale + c) - load(shift + c) -
                            (load(x + at, n) - load(center + c)) * load(slope + c);
                   });
    });
    for (int64_t c = 0; c < channels; ++c) {
      std::array<double, 2> all{};
      for (const auto& [totals, along_x] : sums) all = {all[0] + totals[c], all[1] + along_x[c]};
      if (db) db(in)[c] = static_cast<float>(all[0]);
      if (dw) dw(in)[c] = static_cast<float>(all[1]);
    }
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
