// Winograd's F(2 x 2, 3 x 3): a tile of 2 x 2 results takes 16 products per channel and filter,
// where the plain sum takes 36. Larger tiles save more, but lose digits, and let the rounding
// errors of pixels outside a result's window into it. Sums of infinities still make NaNs that the
// plain sum would not, so a result that is not finite is computed again.

#include <atomic>

#include "kernels/convolution/convolution.h"
#include "kernels/product/gemm.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

constexpr int64_t kPoints = 16;
/// A task works on blocks of so many channels and tiles, which together stay in the L2 cache.
constexpr int64_t kChannels = 64;
constexpr int64_t kTiles = 72;

template <size_t kSize>
using Line = std::array<Floats, kSize>;

INLINE Line<4> from_pixels(const Line<4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}
INLINE Line<4> from_taps(const Line<3>& g) {
  return {g[0], 0.5F * (g[0] + g[2] + g[1]), 0.5F * (g[0] + g[2] - g[1]), g[2]};
}
INLINE Line<2> to_results(const Line<4>& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }
// The transposes of the last two, for the gradient of the weights.
INLINE Line<4> from_results(const Line<2>& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }
INLINE Line<3> to_taps(const Line<4>& u) {
  const Floats middle = 0.5F * (u[1] + u[2]);
  return {u[0] + middle, 0.5F * (u[1] - u[2]), middle + u[3]};
}

/// Applies `kMap` along both axes, to `read(i, j)`, and gives the results to `write(i, j, x)`.
template <size_t kIn, auto kMap, class Read, class Write>
INLINE void transform(Read read, Write write) {
  constexpr size_t kOut = std::tuple_size_v<decltype(kMap({}))>;
  std::array<Line<kOut>, kIn> rows;
  Line<kIn> line;
  UNROLLED for (size_t i = 0; i < kIn; ++i) {
    UNROLLED for (size_t j = 0; j < kIn; ++j) line[j] = read(i, j);
    rows[i] = kMap(line);
  }
  UNROLLED for (size_t j = 0; j < kOut; ++j) {
    UNROLLED for (size_t i = 0; i < kIn; ++i) line[i] = rows[i][j];
    const Line<kOut> column = kMap(line);
    UNROLLED for (size_t i = 0; i < kOut; ++i) write(i, j, column[i]);
  }
}

/// One matrix for each point. The odd line between them keeps them out of each other's cache sets.
struct Points {
  static int64_t size(int64_t rows, int64_t columns) {
    return kPoints * (rows * round_up(columns, kLanes) + 16);
  }
  Points(float* memory, int64_t rows, int64_t columns)
      : data(memory), pitch(round_up(columns, kLanes)), step(size(rows, columns) / kPoints) {}

  Matrix<float> operator[](int64_t point) const { return {data + point * step, pitch}; }
  INLINE float* at(size_t i, size_t j, int64_t row, int64_t column) const {
    return data + static_cast<int64_t>(4 * i + j) * step + row * pitch + column;
  }

  float* data;
  int64_t pitch, step;
};

/// Images, and the squares of pixels that belong to each tile.
template <class T>
struct Images {
  T* data;
  Pair size;
  int64_t pitch;
  Pair tiles;  ///< per image
  Pair padding = {};

  /// Each pixel's memory, or null outside the image.
  template <size_t kSide>
  INLINE std::array<std::array<T*, kSide>, kSide> square(int64_t tile) const {
    const int64_t image = tile / (tiles[0] * tiles[1]);
    const int64_t top = tile / tiles[1] % tiles[0] * 2 - padding[0];
    const int64_t left = tile % tiles[1] * 2 - padding[1];
    std::array<std::array<T*, kSide>, kSide> pixels;
    UNROLLED for (size_t i = 0; i < kSide; ++i) {
      UNROLLED for (size_t j = 0; j < kSide; ++j) {
        const int64_t y = top + static_cast<int64_t>(i);
        const int64_t x = left + static_cast<int64_t>(j);
        const bool inside = y >= 0 && y < size[0] && x >= 0 && x < size[1];
        pixels[i][j] = inside ? data + ((image * size[0] + y) * size[1] + x) * pitch : nullptr;
      }
    }
    return pixels;
  }

  /// Asks for some channels of the pixels that some tiles add to those of the tiles above them.
  void prefetch(Range range, Range channels, int64_t side, Prefetcher& prefetcher) const {
    const auto pixel = [&](int64_t tile, int64_t down) {
      const int64_t line =
          std::clamp<int64_t>(tile / tiles[1] % tiles[0] * 2 - padding[0] + down, 0, size[0] - 1);
      return (tile / (tiles[0] * tiles[1]) * size[0] + line) * size[1] +
             std::min(tile % tiles[1] * 2, size[1] - 1);
    };
    if (range.size() <= 0) return;
    const int64_t first = pixel(range.begin, side - 2);
    prefetcher.add({data + first * pitch + channels.begin, pitch},
                   pixel(range.end - 1, side - 1) + 1 - first, channels.size());
  }

  /// Transforms some channels of some tiles, into a row per tile.
  template <size_t kSide, auto kMap>
  void to_points(Range range, Range channels, const Points& points) const {
    for (int64_t t = 0; t < range.size(); ++t) {
      const auto pixels = square<kSide>(range.begin + t);
      for_each_vector(channels.size(), [&](int64_t c, int64_t n) __attribute__((always_inline)) {
        transform<kSide, kMap>(
            [&](size_t i, size_t j) {
              return pixels[i][j] ? load(pixels[i][j] + channels.begin + c, n) : Floats{};
            },
            [&](size_t i, size_t j, Floats x) { store(points.at(i, j, t, c), x); });
      });
    }
  }
};

Range shifted(Range range, int64_t by) { return {range.begin + by, range.end + by}; }
Pair tiles_of(const Geometry& g) { return {ceil_div(g.out[0], 2), ceil_div(g.out[1], 2)}; }

void prefetch_weights(const float* w, int64_t pitch, Range rows, Range columns,
                      Prefetcher& prefetcher) {
  prefetcher.add({w + (rows.begin * pitch + columns.begin) * 9, pitch * 9}, rows.size(),
                 columns.size() * 9);
}

/// Where the first tap of a channel and filter is, in weights that lie in panels.
const float* in_panels(const Geometry& g, const float* w, int64_t channel, int64_t filter) {
  return w + (filter / kTileColumns * g.channels + channel) * 9 * kTileColumns +
         filter % kTileColumns;
}

/// Transforms weights into a row per channel. For the input's gradient, `g` is the convolution that
/// computes it: the weights are flipped, and have filters and channels swapped.
void weights_to_points(const Geometry& g, bool flipped, const float* w, Range channels,
                       Range filters, const Points& points) {
  constexpr int64_t kAtOnce = 16;
  Floats taps[kAtOnce * 9] = {};
  const Matrix<float> lanes{reinterpret_cast<float*>(taps), kLanes};
  const auto emit = [&](const Floats* nine, int64_t c, int64_t f) __attribute__((always_inline)) {
    transform<3, from_taps>(
        [&](size_t i, size_t j) { return nine[flipped ? 8 - 3 * i - j : 3 * i + j]; },
        [&](size_t i, size_t j, Floats x) { store(points.at(i, j, c, f), x); });
  };
  if (g.has_panels) {
    for (int64_t c = 0; c < channels.size(); ++c) {
      for (int64_t f = 0; f < filters.size(); f += kLanes) {
        const float* first = in_panels(g, w, channels.begin + c, filters.begin + f);
        Floats nine[9];
        UNROLLED for (int64_t i = 0; i < 9; ++i) nine[i] = load(first + i * kTileColumns);
        emit(nine, c, f);
      }
    }
    return;
  }
  if (flipped) {
    for (int64_t c = 0; c < channels.size(); ++c) {
      for_each_vector(filters.size(), [&](int64_t f, int64_t n) {
        copy_matrix({w + ((channels.begin + c) * g.filters + filters.begin + f) * 9, 1, 9}, lanes,
                    9, n);
        emit(taps, c, f);
      });
    }
    return;
  }
  for_each_vector(filters.size(), [&](int64_t f, int64_t n) {
    for (int64_t first = 0; first < channels.size(); first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, channels.size() - first);
      copy_matrix(
          {w + ((filters.begin + f) * g.channels + channels.begin + first) * 9, 1, g.channels * 9},
          lanes, count * 9, n);
      for (int64_t c = 0; c < count; ++c) emit(taps + 9 * c, first + c, f);
    }
  });
}

/// False if a result is not finite.
bool points_to_results(const Points& points, Range range, Range filters, const Epilogue epilogue,
                       const Images<float>& y) {
  Floats poison{};
  for (int64_t t = 0; t < range.size(); ++t) {
    const auto pixels = y.square<2>(range.begin + t);
    for_each_vector(filters.size(), [&](int64_t f, int64_t n) __attribute__((always_inline)) {
      Floats total{};
      transform<4, to_results>([&](size_t i, size_t j) { return load(points.at(i, j, t, f)); },
                               [&](size_t i, size_t j, Floats x) {
                                 total += x;
                                 if (pixels[i][j])
                                   store(pixels[i][j] + filters.begin + f,
                                         epilogue(x, filters.begin + f), n);
                               });
      poison += total * 0;
    });
  }
  return sum_lanes(poison) == 0;
}

bool convolve(const Geometry& g, bool flipped, const float* from, const float* w,
              const Epilogue& epilogue, float* to) {
  const Images<const float> x{from, g.in, g.all_channels(), tiles_of(g), g.padding};
  const Images<float> y{to, g.out, g.all_filters(), tiles_of(g)};
  const Range tiles{0, g.batch * x.tiles[0] * x.tiles[1]};
  const int64_t strips = ceil_div(g.filters, kChannels);
  const int64_t threads = threads_for(g.multiply_adds());
  const int64_t parts = std::min(parts_for(g.groups * strips, threads), ceil_div(tiles.size(), 6));
  // A strip's weights are transformed once if they can stay in a cache, and else for each block.
  const bool keeps_weights = g.channels <= 2 * kChannels && tiles.size() > parts * kTiles;
  const int64_t kept = keeps_weights ? g.channels : kChannels;
  const int64_t layers = ceil_div(g.channels, kChannels);
  std::atomic<bool> is_finite = true;
  run_in_parallel(parts * g.groups * strips, [&](int64_t task) {
    const int64_t group = task / strips % g.groups;
    const float* group_weights = w + group * g.filters * g.channels * 9;
    const Range filters = Range{0, g.filters}.piece(task % strips, strips, kLanes);
    const Range mine = tiles.piece(task / strips / g.groups, parts, 6);
    const int64_t blocks = ceil_div(mine.size(), keeps_weights ? kTiles / 2 : kTiles);
    const int64_t block_size = Points::size(kTiles, kChannels);
    float* memory = thread_scratch<Points>(2 * block_size + Points::size(kept, kChannels));
    const Points u(memory + 2 * block_size, std::min(kept, g.channels), filters.size());
    const auto tiles_at = [&](int64_t i) { return mine.piece(i / layers, blocks, 6); };
    const auto channels_at = [&](int64_t i) {
      return Range{0, g.channels}.piece(i % layers, layers, kLanes);
    };
    for (int64_t i = 0; i < blocks * layers; ++i) {
      const Range block = tiles_at(i);
      const Range channels = channels_at(i);
      const Points v(memory, block.size(), channels.size());
      const Points m(memory + block_size, block.size(), filters.size());
      Points weights = u;
      if (keeps_weights) weights.data += channels.begin * u.pitch;
      if (!keeps_weights || i < layers)
        weights_to_points(g, flipped, group_weights, channels, filters, weights);
      x.to_points<4, from_pixels>(block, shifted(channels, group * g.channels), v);

      const bool is_last = i % layers + 1 == layers;
      Prefetcher next;
      if (is_last) y.prefetch(block, shifted(filters, group * g.filters), 2, next);
      x.prefetch(tiles_at(i + 1), shifted(channels_at(i + 1), group * g.channels), 4, next);
      if (!keeps_weights && g.has_panels) {
        const Range coming = channels_at(i + 1);
        next.add({in_panels(g, group_weights, coming.begin, filters.begin),
                  g.channels * 9 * kTileColumns},
                 filters.size() / kTileColumns, coming.size() * 9 * kTileColumns);
      } else if (!keeps_weights) {
        flipped ? prefetch_weights(group_weights, g.filters, channels_at(i + 1), filters, next)
                : prefetch_weights(group_weights, g.channels, filters, channels_at(i + 1), next);
      }
      for (int64_t p = 0; p < kPoints; ++p) {
        multiply({.m = block.size(),
                  .n = m.pitch,
                  .k = channels.size(),
                  .a = v[p],
                  .b = weights[p],
                  .c = m[p],
                  .start = channels.begin > 0 ? Input(m[p]) : Input(),
                  .prefetcher = &next});
      }
      if (is_last && !points_to_results(m, block, shifted(filters, group * g.filters), epilogue, y))
        is_finite = false;
    }
  });
  return is_finite;
}

void forward(const Geometry& g, const float* x, const float* w, const Epilogue& epilogue,
             float* y) {
  if (!convolve(g, false, x, w, epilogue, y)) kPatches.forward(g, x, w, epilogue, y);
}

void input_gradient(const Geometry& g, const float* y, const float* w, float* x) {
  Geometry back = g;
  std::swap(back.channels, back.filters);
  std::swap(back.in, back.out);
  back.padding = {2 - g.padding[0], 2 - g.padding[1]};
  if (!convolve(back, true, y, w, {}, x)) kPatches.input_gradient(g, y, w, x);
}

/// Writes a block of weights from points that have a row per channel. False if one is not finite.
bool points_to_weights(const Geometry& g, const Points& points, Range channels, Range filters,
                       float* w) {
  constexpr int64_t kAtOnce = 16;
  Floats taps[kAtOnce * 9];
  Floats poison{};
  for_each_vector(filters.size(), [&](int64_t f, int64_t n) {
    for (int64_t first = 0; first < channels.size(); first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, channels.size() - first);
      for (int64_t c = 0; c < count; ++c) {
        Floats total{};
        transform<4, to_taps>(
            [&](size_t i, size_t j) { return load(points.at(i, j, first + c, f)); },
            [&](size_t i, size_t j, Floats x) { total += taps[9 * c + 3 * i + j] = x; });
        poison += total * 0;
      }
      copy_matrix(
          {reinterpret_cast<float*>(taps), 1, kLanes},
          {w + ((filters.begin + f) * g.channels + channels.begin + first) * 9, g.channels * 9}, n,
          count * 9);
    }
  });
  return sum_lanes(poison) == 0;
}

void weight_gradient(const Geometry& g, const float* from, const float* gradient, float* w) {
  const Images<const float> x{from, g.in, g.all_channels(), tiles_of(g), g.padding};
  const Images<const float> y{gradient, g.out, g.all_filters(), tiles_of(g)};
  const Range tiles{0, g.batch * x.tiles[0] * x.tiles[1]};
  const int64_t down = ceil_div(g.filters, kChannels);
  const int64_t across = ceil_div(g.channels, kChannels);
  const int64_t blocks = g.groups * down * across;
  const int64_t threads = threads_for(g.multiply_adds());
  const int64_t parts = std::min(parts_for(blocks, threads), tiles.size());
  const int64_t size = g.all_filters() * g.channels * 9;
  const Scratch partial((parts - 1) * size);
  std::atomic<bool> is_finite = true;
  run_in_parallel(parts * blocks, [&](int64_t task) {
    const int64_t part = task / blocks;
    const int64_t group = task % blocks / (down * across);
    const Range filters = Range{0, g.filters}.piece(task / across % down, down, kLanes);
    const Range channels = Range{0, g.channels}.piece(task % across, across, kLanes);
    const int64_t block_size = Points::size(kTiles, kChannels);
    float* memory = thread_scratch<Points>(3 * block_size);
    const Points u(memory + 2 * block_size, channels.size(), filters.size());
    const Range mine = tiles.piece(part, parts);
    float* out = part == 0 ? w : partial.get() + (part - 1) * size;
    mine.for_each_piece(kTiles, 1, [&](Range block) {
      const Points v(memory, block.size(), channels.size());
      const Points z(memory + block_size, block.size(), filters.size());
      x.to_points<4, from_pixels>(block, shifted(channels, group * g.channels), v);
      y.to_points<2, from_results>(block, shifted(filters, group * g.filters), z);
      Prefetcher next;
      const Range following{block.end, std::min(block.end + kTiles, mine.end)};
      x.prefetch(following, shifted(channels, group * g.channels), 4, next);
      y.prefetch(following, shifted(filters, group * g.filters), 2, next);
      if (following.size() == 0)
        prefetch_weights(out, g.channels, shifted(filters, group * g.filters), channels, next);
      for (int64_t p = 0; p < kPoints; ++p) {
        multiply({.m = channels.size(),
                  .n = u.pitch,
                  .k = block.size(),
                  .a = v[p].transposed(),
                  .b = z[p],
                  .c = u[p],
                  .start = block.begin > mine.begin ? Input(u[p]) : Input(),
                  .prefetcher = &next});
      }
    });
    if (!points_to_weights(g, u, channels, shifted(filters, group * g.filters), out))
      is_finite = false;
  });
  if (!is_finite) return kPatches.weight_gradient(g, from, gradient, w);
  in_pieces(parts > 1 ? size : 0, parts, [&](Range mine) {
    for (int64_t part = 1; part < parts; ++part) {
      const float* more = partial.get() + (part - 1) * size + mine.begin;
      float* sums = w + mine.begin;
      for_each_vector(mine.size(), [&](int64_t i, int64_t n) {
        store(sums + i, load(sums + i, n) + load(more + i, n), n);
      });
    }
  });
}

}  // namespace

constinit const Algorithm kWinograd{"winograd", forward, input_gradient, weight_gradient};

}  // namespace lazuli::kernels::LAZULI_ISA
