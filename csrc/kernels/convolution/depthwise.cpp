// Convolution of each channel by itself, with a channel in each lane.

#include <vector>

#include "kernels/convolution/convolution.h"
#include "kernels/simd/copy.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// For each position along one axis of the result, the taps that reach it and from where.
struct Link {
  int64_t tap, position;
};
using Links = std::vector<std::vector<Link>>;

Links links(const Geometry& g, int axis, bool backward) {
  Links all(backward ? g.in[axis] : g.out[axis]);
  for (int64_t out = 0; out < g.out[axis]; ++out) {
    for (int64_t tap = 0; tap < g.window[axis]; ++tap) {
      const int64_t in = out * g.stride[axis] - g.padding[axis] + tap * g.dilation[axis];
      if (in >= 0 && in < g.in[axis])
        all[backward ? in : out].push_back({tap, backward ? out : in});
    }
  }
  return all;
}

template <int kCount>
struct Vectors {};

/// Calls `body(vectors, channel, lanes)` on runs of channels.
template <class Body>
INLINE void for_each_run(int64_t channels, Body body) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) body(Vectors<4>(), c, kLanes);
  for (; c + 2 * kLanes <= channels; c += 2 * kLanes) body(Vectors<2>(), c, kLanes);
  for (; c < channels; c += kLanes) body(Vectors<1>(), c, channels - c);
}

void convolve(const Geometry& g, bool backward, const float* from, const float* w,
              const Epilogue& epilogue, float* to) {
  const int64_t channels = g.groups;
  const Pair source = backward ? g.out : g.in;
  const Links rows = links(g, 0, backward);
  const Links columns = links(g, 1, backward);
  const Scratch weights(g.taps() * channels);
  copy_matrix({w, 1, g.taps()}, {weights.get(), channels}, g.taps(), channels);
  const int64_t line = std::ssize(columns) * channels;
  in_pieces(g.batch * std::ssize(rows), line * (g.taps() + 4), [&](Range lines) {
    const Epilogue finish = epilogue;
    for (int64_t i = lines.begin; i < lines.end; ++i) {
      const float* image = from + i / std::ssize(rows) * source[0] * source[1] * channels;
      const std::span<const Link> row = rows[i % std::ssize(rows)];
      for_each_run(channels, [&]<int kVectors>(Vectors<kVectors>, int64_t c,
                                               int64_t n) __attribute__((always_inline)) {
        float* out = to + i * line + c;
        for (const std::span<const Link> column : columns) {
          Floats sums[kVectors] = {};
          for (const Link& above : row) {
            const float* pixels = image + above.position * source[1] * channels + c;
            const float* taps = weights.get() + above.tap * g.window[1] * channels + c;
            for (const Link& beside : column) {
              UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
                sums[v] += load(pixels + beside.position * channels + v * kLanes, n) *
                           load(taps + beside.tap * channels + v * kLanes, n);
              }
            }
          }
          UNROLLED for (int64_t v = 0; v < kVectors; ++v)
              store(out + v * kLanes, finish(sums[v], c + v * kLanes), n);
          out += channels;
        }
      });
    }
  });
}

void forward(const Geometry& g, const float* x, const float* w, const Epilogue& epilogue,
             float* y) {
  convolve(g, false, x, w, epilogue, y);
}

void input_gradient(const Geometry& g, const float* y, const float* w, float* x) {
  convolve(g, true, y, w, {}, x);
}

/// Adds to one row of taps what one line of x and one of y contribute.
void add_line(const Geometry& g, const float* x, const float* y, float* taps) {
  const int64_t channels = g.groups;
  for (int64_t tap = 0; tap < g.window[1]; ++tap, taps += channels) {
    const int64_t left = tap * g.dilation[1] - g.padding[1];
    const Range outs{
        ceil_div(std::max<int64_t>(-left, 0), g.stride[1]),
        std::min(ceil_div(std::max<int64_t>(g.in[1] - left, 0), g.stride[1]), g.out[1])};
    for_each_run(channels, [&]<int kVectors>(Vectors<kVectors>, int64_t c,
                                             int64_t n) __attribute__((always_inline)) {
      Floats sums[kVectors] = {};
      for (int64_t j = outs.begin; j < outs.end; ++j) {
        UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
          sums[v] += load(x + (j * g.stride[1] + left) * channels + c + v * kLanes, n) *
                     load(y + j * channels + c + v * kLanes, n);
        }
      }
      UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
        store(taps + c + v * kLanes, load(taps + c + v * kLanes, n) + sums[v], n);
      }
    });
  }
}

void weight_gradient(const Geometry& g, const float* x, const float* y, float* w) {
  const int64_t channels = g.groups;
  const int64_t size = g.taps() * channels;
  const Links rows = links(g, 0, false);
  const Range lines{0, g.batch * g.out[0]};
  const int64_t parts = std::min(lines.size(), threads_for(g.multiply_adds()));
  const Scratch partial(parts * size);
  run_in_parallel(parts, [&](int64_t part) {
    float* sums = thread_scratch<Link>(size);
    std::fill_n(sums, size, 0.0F);
    const Range mine = lines.piece(part, parts);
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      for (const Link& above : rows[i % g.out[0]]) {
        add_line(g, x + (i / g.out[0] * g.in[0] + above.position) * g.in[1] * channels,
                 y + i * g.out[1] * channels, sums + above.tap * g.window[1] * channels);
      }
    }
    std::copy_n(sums, size, partial.get() + part * size);
  });
  float* total = partial.get();
  for (int64_t part = 1; part < parts; ++part) {
    for_each_vector(size, [&](int64_t i, int64_t n) {
      store(total + i, load(total + i, n) + load(total + part * size + i, n), n);
    });
  }
  copy_matrix({total, 1, channels}, {w, g.taps()}, channels, g.taps());
}

}  // namespace

constinit const Algorithm kDepthwise{"depthwise", forward, input_gradient, weight_gradient};

}  // namespace lazuli::kernels::LAZULI_ISA
