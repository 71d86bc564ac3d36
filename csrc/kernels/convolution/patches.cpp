// Convolution as matrix products with the patch matrix, which has a row per output pixel and a
// column per channel and tap. The products read it from the image, through tables of offsets.

#include <vector>

#include "kernels/convolution/convolution.h"
#include "kernels/product/gemm.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// Of a block of the transposed weights.
constexpr int64_t kBlockRows = 576;
constexpr int64_t kBlockColumns = 64;

bool is_pointwise(const Geometry& g) {
  return g.taps() == 1 && g.stride == Pair{1, 1} && g.padding == Pair{} && g.in == g.out &&
         g.slices == Slices{g.slices.in, g.slices.in};
}

class Patches {
 public:
  Patches(const Geometry& g, const float* x) : image_(x) {
    const Slices& s = g.slices;
    // The pixels of a tile's patches would all fall into a few of the cache's sets. A gap of one
    // cache line after each spreads them.
    const bool collides = g.all_channels() % 128 == 0 && g.taps() > 1;
    const int64_t pitch = g.all_channels() + (collides ? 16 : 0);
    const int64_t height = g.in[0] + 2 * g.padding[0];
    const int64_t line = (g.in[1] + 2 * g.padding[1]) * pitch;
    const int64_t slices = s.in + 2 * s.padding;
    if (g.padding != Pair{} || s.padding != 0 || collides) pad(g, slices, height, pitch);
    pixels.resize(g.out_pixels());
    int64_t* next = pixels.data();
    const int64_t step = g.stride[1] * pitch;
    for (int64_t n = 0; n < g.batch * s.out; ++n) {
      const int64_t slice = n / s.out * slices + n % s.out * s.stride;
      for (int64_t i = 0; i < g.out[0]; ++i) {
        const int64_t first = (slice * height + i * g.stride[0]) * line;
        for (int64_t j = 0, width = g.out[1]; j < width; ++j) *next++ = first + j * step;
      }
    }
    taps.reserve(g.channels * g.taps());
    for (int64_t c = 0; c < g.channels; ++c) {
      for (int64_t slice = 0; slice < s.window; ++slice) {
        for (int64_t i = 0; i < g.window[0]; ++i) {
          const int64_t first = (slice * s.dilation * height + i * g.dilation[0]) * line + c;
          for (int64_t j = 0; j < g.window[1]; ++j)
            taps.push_back(first + j * g.dilation[1] * pitch);
        }
      }
    }
  }

  const float* image() const { return image_; }

  std::vector<int64_t> pixels, taps;

 private:
  void pad(const Geometry& g, int64_t slices, int64_t height, int64_t pitch) {
    const int64_t channels = g.all_channels();
    const int64_t margin = g.padding[1] * pitch;
    const int64_t line = g.in[1] * pitch + 2 * margin;
    padded_ = Scratch(g.batch * slices * height * line);
    in_pieces(g.batch * slices * height, 4 * line, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        float* to = padded_.get() + row * line;
        const int64_t i = row % height - g.padding[0];
        const int64_t slice = row / height % slices - g.slices.padding;
        if (i < 0 || i >= g.in[0] || slice < 0 || slice >= g.slices.in) {
          std::fill_n(to, line, 0.0F);
          continue;
        }
        const int64_t source = (row / height / slices * g.slices.in + slice) * g.in[0] + i;
        const float* from = image_ + source * g.in[1] * channels;
        std::fill_n(to, margin, 0.0F);
        if (pitch == channels) {
          std::copy_n(from, g.in[1] * channels, to + margin);
        } else {
          copy_matrix({from, channels}, {to + margin, pitch}, g.in[1], channels);
        }
        std::fill_n(to + line - margin, margin, 0.0F);
      }
    });
    image_ = padded_.get();
  }

  const float* image_;
  Scratch padded_;
};

void forward(const Geometry& g, const float* x, const float* w, const Epilogue& epilogue,
             float* y) {
  const int64_t depth = g.channels * g.taps();
  const auto product = [&](int64_t group, const float* image) {
    Product p{.m = g.out_pixels(),
              .n = g.filters,
              .k = depth,
              .a = {image + group * g.channels, g.all_channels()},
              .b = {w + group * g.filters * depth, 1, depth},
              .c = {y + group * g.filters, g.all_filters()},
              .epilogue = epilogue.from(group * g.filters)};
    if (g.has_panels) p.read_panels(p.b.data);
    return p;
  };
  if (is_pointwise(g)) return multiply_all(g.groups, [&](int64_t i) { return product(i, x); });
  const Patches patches(g, x);
  multiply_all(g.groups, [&](int64_t group) {
    Product p = product(group, patches.image());
    p.a_rows = patches.pixels.data();
    p.a_columns = patches.taps.data();
    return p;
  });
}

void weight_gradient(const Geometry& g, const float* x, const float* y, float* w) {
  const int64_t depth = g.channels * g.taps();
  if (is_pointwise(g) && g.channels >= g.filters) {
    return multiply_all(g.groups, [&](int64_t group) {
      return Product{.m = g.filters,
                     .n = depth,
                     .k = g.out_pixels(),
                     .a = {y + group * g.filters, 1, g.all_filters()},
                     .b = {x + group * g.channels, g.all_channels()},
                     .c = {w + group * g.filters * depth, depth}};
    });
  }
  const Patches patches(g, x);
  const auto transposed = [&](int64_t group, float* memory) {
    return Product{.m = depth,
                   .n = g.filters,
                   .k = g.out_pixels(),
                   .a = {patches.image() + group * g.channels},
                   .b = {y + group * g.filters, g.all_filters()},
                   .c = {memory, g.filters},
                   .a_rows = patches.taps.data(),
                   .a_columns = patches.pixels.data()};
  };
  const int64_t size = depth * g.filters;
  if (size <= 4 * kBlockRows * kBlockColumns) {
    const Scratch all(g.groups * size);
    multiply_all(g.groups,
                 [&](int64_t group) { return transposed(group, all.get() + group * size); });
    return copy_tensor(std::array{g.groups, g.filters, depth}, all.get(),
                       std::array<int64_t, 3>{size, 1, g.filters}, w,
                       std::array<int64_t, 3>{size, depth, 1});
  }
  // Large weights are transposed a block at a time, while it is in the cache.
  const int64_t down = ceil_div(depth, kBlockRows);
  const int64_t across = ceil_div(g.filters, kBlockColumns);
  run_in_parallel(g.groups * across * down, [&](int64_t task) {
    const int64_t group = task / (across * down);
    const Range rows = Range{0, depth}.piece(task % down, down, 48);
    const Range filters = Range{0, g.filters}.piece(task / down % across, across, kLanes);
    const Matrix<float> target{w + group * size + filters.begin * depth + rows.begin, depth};
    Prefetcher prefetcher;
    prefetcher.add(target, filters.size(), rows.size());
    Product p = transposed(group, nullptr).part(rows, filters);
    p.c = {thread_scratch<Patches>(kBlockRows * kBlockColumns), kBlockColumns};
    p.prefetcher = &prefetcher;
    multiply(p);
    copy_matrix(p.c.transposed(), target, filters.size(), rows.size());
  });
}

/// Adds the gradient of one slice of a patch, which has `width` channels per tap, to the image.
INLINE void add_patch(const Geometry& g, const float* patch, int64_t width, Pair pixel,
                      float* image) {
  const int64_t pitch = g.all_channels();
  const int64_t left = pixel[1] * g.stride[1] - g.padding[1];
  const auto add = [](const float* from, float* to, int64_t count) {
    for_each_vector(count, [&](int64_t c, int64_t n) {
      store(to + c, load(to + c, n) + load(from + c, n), n);
    });
  };
  for (int64_t i = 0; i < g.window[0]; ++i, patch += g.window[1] * width) {
    const int64_t row = pixel[0] * g.stride[0] - g.padding[0] + i * g.dilation[0];
    if (row < 0 || row >= g.in[0]) continue;
    float* line = image + row * g.in[1] * pitch;
    if (width == pitch && g.dilation[1] == 1) {
      const Range taps{std::max<int64_t>(-left, 0), std::min(g.window[1], g.in[1] - left)};
      add(patch + taps.begin * width, line + (left + taps.begin) * pitch, taps.size() * width);
      continue;
    }
    for (int64_t j = 0; j < g.window[1]; ++j) {
      const int64_t column = left + j * g.dilation[1];
      if (column >= 0 && column < g.in[1]) add(patch + j * width, line + column * pitch, width);
    }
  }
}

/// The gradient of some of one group's channels in some images. All pointers are to that group's.
void add_patches(const Geometry& g, const float* y, const float* w, float* x, Range channels,
                 Range images) {
  const int64_t width = channels.size();
  const int64_t columns = round_up(width * g.taps(), kLanes);
  const int64_t plane = g.out[0] * g.out[1];
  const Slices& s = g.slices;
  const int64_t volume = s.out * plane;
  const int64_t slice_size = g.in[0] * g.in[1] * g.all_channels();
  const int64_t image_size = s.in * slice_size;
  const int64_t most = std::max<int64_t>((64 << 10) / columns / kTileRows, 4) * kTileRows;
  const Matrix<float> weights{thread_scratch<Patches>((g.filters + most) * columns), columns};
  const Matrix<float> patches = weights.from(g.filters, 0);
  for (int64_t f = 0; f < g.filters; ++f) {
    Prefetcher prefetcher;
    prefetcher.add({w + (std::min(f + 8, g.filters - 1) * g.channels + channels.begin) * g.taps()},
                   1, columns);
    prefetcher.advance(columns);
    store(&weights(f, columns - kLanes), Floats{});
    copy_matrix({w + (f * g.channels + channels.begin) * g.taps(), 1, g.taps()},
                {&weights(f, 0), width}, g.taps(), width);
  }
  x += channels.begin;
  Range{images.begin * volume, images.end * volume}.for_each_piece(
      most, kTileRows, [&](Range pixels) {
        multiply({pixels.size(),
                  columns,
                  g.filters,
                  {y + pixels.begin * g.all_filters(), g.all_filters()},
                  weights,
                  patches});
        Pair at{pixels.begin % plane / g.out[1], pixels.begin % g.out[1]};
        int64_t slice = pixels.begin % volume / plane;
        float* image = x + pixels.begin / volume * image_size;
        for (int64_t i = 0; i < pixels.size(); ++i) {
          for (int64_t p = 0; slice == 0 && at == Pair{} && p < image_size; p += g.all_channels()) {
            for_each_vector(width,
                            [&](int64_t c, int64_t n) { store(image + p + c, Floats{}, n); });
          }
          for (int64_t tap = 0; tap < s.window; ++tap) {
            const int64_t target = slice * s.stride - s.padding + tap * s.dilation;
            if (target < 0 || target >= s.in) continue;
            add_patch(g, &patches(i, tap * g.window[0] * g.window[1] * width), width, at,
                      image + target * slice_size);
          }
          if (++at[1] == g.out[1]) at = {at[0] + 1, 0};
          if (at[0] < g.out[0]) continue;
          at = {};
          slice = (slice + 1) % s.out;
          if (slice == 0) image += image_size;
        }
      });
}

void input_gradient(const Geometry& g, const float* y, const float* w, float* x) {
  const int64_t group_weights = g.filters * g.channels * g.taps();
  if (is_pointwise(g)) {
    return multiply_all(g.groups, [&](int64_t group) {
      return Product{.m = g.out_pixels(),
                     .n = g.channels,
                     .k = g.filters,
                     .a = {y + group * g.filters, g.all_filters()},
                     .b = {w + group * group_weights, g.channels},
                     .c = {x + group * g.channels, g.all_channels()}};
    });
  }
  // Patches overlap, so threads share out channels and whole images.
  const int64_t threads = threads_for(g.multiply_adds());
  const int64_t widest =
      std::max<int64_t>((128 << 10) / (g.filters * g.taps()) / kLanes, 1) * kLanes;
  const int64_t strips =
      std::max(ceil_div(g.channels, widest),
               std::min(ceil_div(g.channels, kLanes), threads / (g.batch * g.groups)));
  const int64_t parts = std::min(g.batch, parts_for(g.groups * strips, threads));
  run_in_parallel(parts * g.groups * strips, [&](int64_t task) {
    const int64_t group = task / strips % g.groups;
    add_patches(g, y + group * g.filters, w + group * group_weights, x + group * g.channels,
                Range{0, g.channels}.piece(task % strips, strips, kLanes),
                Range{0, g.batch}.piece(task / strips / g.groups, parts));
  });
}

}  // namespace

constinit const Algorithm kPatches{"patches", forward, input_gradient, weight_gradient};

}  // namespace lazuli::kernels::LAZULI_ISA
