// Max pooling with a channel in each lane. ATen branches on the channels that fill no vector.

#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// The windows along one dimension.
struct Axis {
  Axis(const Site& site, int axis)
      : size(site.tensor("self").size(2 + axis)),
        window(site.pair("kernel_size")[axis]),
        stride(site.pair("stride", {window, window})[axis]),
        padding(site.pair("padding")[axis]) {}

  Range operator[](int64_t i) const {
    return {std::max<int64_t>(i * stride - padding, 0),
            std::min(i * stride - padding + window, size)};
  }

  int64_t size, window, stride, padding;
};

bool are_images(std::initializer_list<Slot> slots) {
  return std::ranges::all_of(slots, [](const Slot& x) {
    return x.rank() == 4 && x.is_channels_last() && x.size(2) * x.size(3) <= INT32_MAX;
  });
}

}  // namespace

Kernel max_pool(const Site& site) {
  const Slot x = site.tensor("self");
  const Slot y = site.result(0);
  const Slot indices = site.result(1);
  if (!are_images({x, y, indices}) || site.pair("dilation", {1, 1}) != Pair{1, 1}) return {};
  return [=, rows = Axis(site, 0), columns = Axis(site, 1)](const Arguments& in) {
    const int64_t channels = x.size(1);
    const int64_t line = y.size(3) * channels;
    in_pieces(y.size(0) * y.size(2), 8 * line * rows.window * columns.window, [&](Range lines) {
      const int64_t width = y.size(3);
      float* const values = y(in);
      int64_t* const places = indices.as<int64_t>(in);
      for (int64_t i = lines.begin; i < lines.end; ++i) {
        const float* image = x(in) + i / y.size(2) * rows.size * columns.size * channels;
        const Range down = rows[i % y.size(2)];
        for (int64_t j = 0; j < width; ++j) {
          const Range across = columns[j];
          for_each_vector(channels, [&](int64_t c, int64_t n) __attribute__((always_inline)) {
            Floats best = splat(-kInfinity);
            Integers where =
                Integers{} + static_cast<int32_t>(down.begin * columns.size + across.begin);
            for (int64_t row = down.begin * columns.size; row < down.end * columns.size;
                 row += columns.size) {
              for (int64_t at = row + across.begin; at < row + across.end; ++at) {
                const Floats next = load(image + at * channels + c, n);
                const Integers wins = (next > best) | (next != next);
                best = wins ? next : best;
                where = wins ? Integers{} + static_cast<int32_t>(at) : where;
              }
            }
            const int64_t at = i * line + j * channels + c;
            store(values + at, best, n);
            int32_t narrow[kLanes];
            std::memcpy(narrow, &where, sizeof where);
            // Lanes past this pixel's channels belong to later ones, which overwrite them.
            if (at + kLanes > lines.end * line)
              return static_cast<void>(std::copy_n(narrow, n, places + at));
#pragma omp simd simdlen(kLanes)
            for (int64_t lane = 0; lane < kLanes; ++lane) places[at + lane] = narrow[lane];
          });
        }
      }
    });
  };
}

Kernel max_pool_backward(const Site& site) {
  const Slot dy = site.tensor("grad_output");
  const Slot indices = site.tensor("indices");
  const Slot dx = site.result(0);
  if (!are_images({dy, indices, dx})) return {};
  return [=](const Arguments& in) {
    const int64_t channels = dx.size(1);
    const int64_t size = dx.numel() / dx.size(0);
    const int64_t pooled = dy.numel() / dx.size(0);
    const auto plane = static_cast<uint64_t>(size / channels);
    in_pieces(dx.size(0), 2 * kLanes * pooled, [&](Range images) {
      for (int64_t n = images.begin; n < images.end; ++n) {
        float* image = dx(in) + n * size;
        const float* g = dy(in) + n * pooled;
        const int64_t* where = indices.as<int64_t>(in) + n * pooled;
        std::fill_n(image, size, 0.0F);
        for (int64_t at = 0; at < pooled; at += channels) {
          for (int64_t c = 0; c < channels; ++c) {
            if (static_cast<uint64_t>(where[at + c]) < plane)
              image[where[at + c] * channels + c] += g[at + c];
          }
        }
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
