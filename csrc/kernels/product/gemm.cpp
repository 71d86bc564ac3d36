// The usual scheme: a block of b is packed into panels that stay in the L2 cache, and each element
// of a is broadcast from where it lies.

#include "kernels/product/gemm.h"

#include "support/metrics.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

constexpr int64_t kBlock = 128 << 10;  // elements of b
constexpr int64_t kWidth = 512;        // of a block of b
constexpr int64_t kDepth = 512;
constexpr int64_t kHeight = 96;  // of a packed block of a

/// A product of at most `kRows` rows and `kVectors` vectors, all of which may be read in b.
template <int kRows, int kVectors, bool kGathered>
INLINE void tile(const Product& p, int64_t top) {
  const int64_t height = std::min<int64_t>(kRows, p.m - top);
  const float* rows[kRows];
  UNROLLED for (int64_t i = 0; i < kRows; ++i) {
    const int64_t row = top + std::min(i, height - 1);
    rows[i] = p.a.data + (kGathered ? p.a_rows[row] : row * p.a.row_stride);
  }
  Floats sums[kRows][kVectors] = {};
  const int64_t a_step = p.a.column_stride;
  const int64_t b_step = p.b.row_stride;
  const int64_t* columns = p.a_columns;
  const float* b = p.b.data;
  for (int64_t left = p.k, next = 0; left > 0;) {
    const int64_t steps = p.prefetcher != nullptr ? std::min<int64_t>(left, 32) : left;
    if (p.prefetcher != nullptr) p.prefetcher->advance(16);
    left -= steps;
    for (int64_t step = steps; step > 0; --step, next += a_step, b += b_step) {
      const int64_t at = kGathered ? *columns++ : next;
      UNROLLED for (int64_t i = 0; i < kRows; ++i) {
        UNROLLED for (int64_t v = 0; v < kVectors; ++v) sums[i][v] +=
            rows[i][at] * load(b + v * kLanes);
      }
    }
  }
  const Input start = p.start.from(top, 0);
  const Matrix<float> c = p.c.from(top, 0);
  const Epilogue epilogue = p.epilogue;
  const int64_t last = p.n - (kVectors - 1) * kLanes;
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    UNROLLED for (int64_t i = 0; i < kRows; ++i) {
      if (i >= height) break;
      UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
        visit(sums[i][v], i, v * kLanes, v + 1 < kVectors ? kLanes : last);
      }
    }
  };
  if (start.data != nullptr && start.column_stride == 1) {
    each([&](Floats& x, int64_t i, int64_t j, int64_t n) { x += load(&start(i, 0) + j, n); });
  } else if (start.data != nullptr) {
    each([&](Floats& x, int64_t i, int64_t, int64_t) { x += start(i, 0); });
  }
  if (epilogue.scale != nullptr || epilogue.low != -kInfinity || epilogue.high != kInfinity) {
    each([&](Floats& x, int64_t, int64_t j, int64_t) { x = epilogue(x, j); });
  }
  each([&](Floats& x, int64_t i, int64_t j, int64_t n) { store(&c(i, 0) + j, x, n); });
}

/// A product that is one tile wide.
template <bool kGathered, int kVectors = kTileColumns / kLanes>
[[gnu::noinline]] void panel(const Product& p) {
  if constexpr (kVectors > 1) {
    if (p.n <= (kVectors - 1) * kLanes) return panel<kGathered, kVectors - 1>(p);
  }
  constexpr int kRows = kVectors * kLanes == kTileColumns ? 6 : 8;
  int64_t top = 0;
  for (; p.m - top > 4 && (p.m - top != 8 || kRows == 8); top += kRows) {
    tile<kRows, kVectors, kGathered>(p, top);
  }
  for (; top < p.m; top += 4) tile<4, kVectors, kGathered>(p, top);
}

void run_tail(const Product& p) {
  if (p.tail != nullptr) (*p.tail)(p);
}

/// Few rows do not repay packing, and a narrow b is as good as packed. The panel of a wider one
/// falls into too few sets of the L1 cache to stay there.
bool stays(Input b, int64_t rows) {
  const int64_t narrow = rows <= 64 ? 256 : 4 * kTileColumns;
  return b.column_stride == 1 && (rows <= 12 || b.row_stride <= narrow);
}

/// A product whose b fits the cache.
void block(const Product& p) {
  Input panels[kWidth / kTileColumns];
  for (int64_t j = 0; j < p.n && p.panel_stride == 0; j += kTileColumns) {
    const int64_t columns = std::min(kTileColumns, p.n - j);
    panels[j / kTileColumns] = p.b.from(0, j);
    if (stays(p.b, p.m) && columns % kLanes == 0) continue;
    const Matrix<float> packed{thread_scratch<Product>(kBlock) + j * p.k,
                               round_up(columns, kLanes)};
    if (columns % kLanes != 0) std::fill_n(packed.data, p.k * packed.row_stride, 0.0F);
    copy_matrix(p.b.from(0, j), packed, p.k, columns);
    panels[j / kTileColumns] = packed;
  }
  for (int64_t top = 0; top < p.m; top += kHeight) {
    Product rows = p.part({top, std::min(top + kHeight, p.m)}, {0, p.n});
    // Read in place, a transposed a would take a cache line, and often a page, per step.
    if (p.a_rows == nullptr && p.a.row_stride == 1 && p.a.column_stride > 2 * kHeight) {
      const Matrix<float> packed{thread_scratch<Input>(kDepth * kHeight), kHeight};
      copy_matrix(rows.a.transposed(), packed, p.k, rows.m);
      rows.a = packed.transposed();
    }
    for (int64_t j = -p.skipped; j < p.n; j += kTileColumns) {
      Product strip =
          rows.part({0, rows.m}, {std::max<int64_t>(j, 0), std::min(j + kTileColumns, p.n)});
      strip.b = p.panel_stride != 0 ? strip.b.from(0, strip.skipped) : panels[j / kTileColumns];
      p.a_rows == nullptr ? panel<false>(strip) : panel<true>(strip);
    }
    run_tail(rows);
  }
}

bool suits_dots(const Product& p) {
  return !p.is_tiled && p.a_rows == nullptr && (p.m <= kDottedRows || p.n <= 2) && p.k >= kLanes &&
         p.a.column_stride == 1 && p.b.row_stride == 1;
}

/// For a few rows of a, against contiguous columns of b: packing would cost more than this.
void dots(const Product& p) {
  constexpr int64_t kAtOnce = 4;
  for (int64_t left = 0; left < p.n; left += kAtOnce) {
    const int64_t count = std::min(kAtOnce, p.n - left);
    if (p.prefetcher != nullptr) p.prefetcher->advance(ceil_div(kAtOnce * p.k, 16));
    const float* columns[kAtOnce];
    UNROLLED for (int64_t j = 0; j < kAtOnce; ++j) columns[j] =
        &p.b(0, left + std::min(j, count - 1));
    for (int64_t i = 0; i < p.m; ++i) {
      const float* row = &p.a(i, 0);
      Floats sums[kAtOnce] = {};
      for_each_vector(p.k, [&](int64_t k, int64_t n) __attribute__((always_inline)) {
        UNROLLED for (int64_t j = 0; j < kAtOnce; ++j) sums[j] +=
            load(row + k, n) * load(columns[j] + k, n);
      });
      UNROLLED for (int64_t j = 0; j < kAtOnce; ++j) {
        if (j >= count) break;
        p.c(i, left + j) =
            sum_lanes(sums[j]) + (p.start.data != nullptr ? p.start(i, left + j) : 0);
      }
    }
  }
  for (int64_t i = 0; i < p.m; ++i) {
    float* row = &p.c(i, 0);
    for_each_vector(
        p.n, [&](int64_t j, int64_t n) { store(row + j, p.epilogue(load(row + j, n), j), n); });
  }
  run_tail(p);
}

/// A small result with very many terms is shared out by its terms.
void multiply_by_terms(const Product& p, int64_t parts) {
  const Scratch partial(parts * p.m * p.n);
  run_in_parallel(parts, [&](int64_t i) {
    Product part = p.terms(Range{0, p.k}.piece(i, parts));
    part.c = {partial.get() + i * p.m * p.n, p.n};
    part.epilogue = {};
    part.tail = nullptr;
    if (i > 0) part.start = {};
    multiply(part);
  });
  in_pieces(p.m, parts * p.n, [&](Range rows) {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      for_each_vector(p.n, [&](int64_t j, int64_t n) {
        Floats sum{};
        for (int64_t part = 0; part < parts; ++part)
          sum += load(partial.get() + (part * p.m + i) * p.n + j, n);
        store(&p.c(i, j), p.epilogue(sum, j), n);
      });
    }
    run_tail(p.part(rows, {0, p.n}));
  });
}

/// How a product is divided among at most so many threads.
struct Grid {
  Grid(const Product& p, int64_t threads) {
    // Threads that share rows each read all of b, and those that share columns each read all of a.
    const auto cost = [&](int64_t columns) {
      const int64_t rows = ceil_div(p.m, threads / columns);
      return round_up(rows + 24, 2) * round_up(ceil_div(p.n, columns), kLanes) + rows * 24;
    };
    for (int64_t other = 2; other <= threads; ++other) {
      if (cost(other) < cost(across)) across = other;
    }
    down = threads / across;
  }

  int64_t size() const { return down * across; }

  /// It may be empty.
  Product share(const Product& p, int64_t index) const {
    const bool in_tiles = p.n % (across * kTileColumns) == 0 || p.n >= 8 * across * kTileColumns;
    Product part =
        p.part(Range{0, p.m}.piece(index / across, down, 2),
               Range{0, p.n}.piece(index % across, across, in_tiles ? kTileColumns : kLanes));
    part.is_tiled = !suits_dots(p);
    return part;
  }

  int64_t down, across = 1;
};

/// Where many threads would each pack the same columns of b, they first pack all of it together.
Scratch share_panels(Product& p, const Grid& grid) {
  static metrics::Counter& packed = metrics::counter("SharedPanelBytes");
  if (grid.down <= 2 || p.panel_stride != 0 || p.n % kTileColumns != 0 || suits_dots(p) ||
      stays(p.b, p.m / grid.down)) {
    return {};
  }
  Scratch panels(p.k * p.n);
  copy_tensor(std::array{p.n / kTileColumns, p.k, kTileColumns}, p.b.data,
              std::array{kTileColumns * p.b.column_stride, p.b.row_stride, p.b.column_stride},
              panels.get(), std::array<int64_t, 3>{p.k * kTileColumns, kTileColumns, 1});
  p.read_panels(panels.get());
  packed += p.k * p.n * static_cast<int64_t>(sizeof(float));
  return panels;
}

}  // namespace

Product Product::part(Range rows, Range columns) const {
  Product p = *this;
  p.m = rows.size();
  p.n = columns.size();
  if (a_rows != nullptr) {
    p.a_rows += rows.begin;
  } else {
    p.a = a.from(rows.begin, 0);
  }
  if (panel_stride != 0) {
    p.b.data += (skipped + columns.begin) / kTileColumns * panel_stride;
    p.skipped = (skipped + columns.begin) % kTileColumns;
  } else {
    p.b = b.from(0, columns.begin);
  }
  p.c = c.from(rows.begin, columns.begin);
  p.start = start.from(rows.begin, columns.begin);
  p.epilogue = epilogue.from(columns.begin);
  return p;
}

Product Product::terms(Range depth) const {
  Product p = *this;
  p.k = depth.size();
  if (a_columns != nullptr) {
    p.a_columns += depth.begin;
  } else {
    p.a = a.from(0, depth.begin);
  }
  p.b = b.from(depth.begin, 0);
  return p;
}

void multiply(const Product& p) {
  if (suits_dots(p)) return dots(p);
  // Against few rows, fetching b is a large part of the work. It is then taken in small blocks, and
  // each is fetched during the one before.
  const bool streams = p.prefetcher == nullptr && p.m <= 256 && p.n * p.k > kBlock / 2;
  const bool by_columns = p.b.column_stride != 1 || p.panel_stride != 0;
  const int64_t strips = ceil_div(p.n, streams && by_columns ? kTileColumns : kWidth);
  const int64_t width = round_up(ceil_div(p.n, strips), kTileColumns);
  const int64_t layers =
      ceil_div(p.k, std::min(kDepth, (streams ? kBlock / 2 : kBlock) / width / 16 * 16));
  const auto block_at = [&](int64_t i) {
    return p.part({0, p.m}, Range{0, p.n}.piece(i / layers, strips, kTileColumns))
        .terms(Range{0, p.k}.piece(i % layers, layers, 16));
  };
  // A tail takes one row at a time, which narrow strips would not repay.
  const bool has_late_tail = strips > 1 && width < kWidth / 2;
  for (int64_t i = 0; i < strips * layers; ++i) {
    Product part = strips * layers == 1 ? p : block_at(i);
    if (i % layers > 0) part.start = part.c;
    if (i % layers + 1 < layers) part.epilogue = {};
    if (i % layers + 1 < layers || has_late_tail) part.tail = nullptr;
    Prefetcher prefetcher;
    if (streams && i + 1 < strips * layers) {
      const Product next = block_at(i + 1);
      if (p.panel_stride != 0) {
        prefetcher.add({next.b.data, p.panel_stride}, ceil_div(next.skipped + next.n, kTileColumns),
                       next.k * kTileColumns);
      } else {
        prefetcher.add(next.b, next.k, next.n);
      }
      part.prefetcher = &prefetcher;
    }
    block(part);
  }
  if (has_late_tail) run_tail(p);
}

void multiply_all(int64_t count, const std::function<Product(int64_t)>& product) {
  Product first = product(0);
  // Even against one row, each element of b has to be fetched.
  const int64_t work = (first.m + 4) * round_up(first.n, kLanes) * first.k / 2;
  const int64_t threads = threads_for(count * work);
  if (count >= 4 * threads || count % threads == 0) {
    return in_pieces(count, work, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) multiply(product(i));
    });
  }
  if (count == 1 && first.k > 4 * threads * std::max(first.m, first.n) && first.m > 4) {
    return multiply_by_terms(first, threads);
  }
  const Grid grid(first, threads);
  const Scratch panels = count == 1 ? share_panels(first, grid) : Scratch();
  run_in_parallel(count * grid.size(), [&](int64_t task) {
    const Product part =
        grid.share(task < grid.size() ? first : product(task / grid.size()), task % grid.size());
    if (part.m > 0 && part.n > 0) multiply(part);
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
