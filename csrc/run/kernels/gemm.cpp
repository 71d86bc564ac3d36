// The usual scheme: blocks of b are packed into panels that stay in the L2 cache, and a tile of c
// is summed in registers. It is written once over GCC's vector types, and all of it is inlined into
// one entry point per instruction set.

#include "run/kernels/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace lazuli::run::gemm {
namespace {

using Input = Matrix<const float>;

constexpr int64_t kRows = 6;     // of a tile
constexpr int64_t kDepth = 256;  // of a block of a and of b
constexpr int64_t kWidth = 512;  // of a block of b
constexpr int64_t kHeight = 96;  // of a packed block of a

struct alignas(64) Scratch {
  std::array<float, kDepth * kWidth> b;
  std::array<float, kDepth * kHeight> a;
};

template <int kLanes>
struct Simd {
  using Vector [[gnu::vector_size(kLanes * 4), gnu::aligned(4), gnu::may_alias]] = float;

  static Vector& at(float* data) { return *reinterpret_cast<Vector*>(data); }
  static const Vector& at(const float* data) { return *reinterpret_cast<const Vector*>(data); }
};

/// Copies 4 x 4 elements from a matrix whose columns are contiguous to one whose rows are.
[[gnu::always_inline]] inline void transpose_four(Input from, Matrix<float> to) {
  using Four = Simd<4>;
  for (int half = 0; half < 2; ++half) {
    const auto pair = [&](int column) {
      const Four::Vector x = Four::at(&from(0, column));
      const Four::Vector y = Four::at(&from(0, column + 1));
      return half == 0 ? __builtin_shufflevector(x, y, 0, 4, 1, 5)
                       : __builtin_shufflevector(x, y, 2, 6, 3, 7);
    };
    Four::at(&to(int64_t{2} * half, 0)) = __builtin_shufflevector(pair(0), pair(2), 0, 1, 4, 5);
    Four::at(&to(int64_t{2} * half + 1, 0)) = __builtin_shufflevector(pair(0), pair(2), 2, 3, 6, 7);
  }
}

/// `kVectors` of `kLanes` floats make up a row of a tile.
template <int kLanes, int kVectors>
struct Kernel {
  using S = Simd<kLanes>;
  using Vector = typename S::Vector;
  static constexpr int64_t kColumns = int64_t{kLanes} * kVectors;

  /// One panel, with rows `kColumns` apart and padded with zeros.
  static void pack(Input b, int64_t depth, int64_t columns, float* data) {
    const Matrix<float> panel{data, kColumns, 1};
    if (b.column_stride == 1 && columns == kColumns) {
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
        for (int64_t j = 0; j < kColumns; j += kLanes) S::at(&panel(k, j)) = S::at(&b(k, j));
      }
      return;
    }
    if (columns < kColumns) std::fill_n(data, depth * kColumns, 0.0F);
    transpose(b, panel, depth, columns);
  }

  /// A product of at most one tile, whose b is a panel. It uses `kUsed` vectors per row.
  template <int kUsed>
  static void tile(const Product& p) {
    if constexpr (kUsed > 1) {
      if (p.n <= int64_t{kUsed - 1} * kLanes) return tile<kUsed - 1>(p);
    }
    std::array<const float*, kRows> rows{};
    for (int64_t i = 0; i < kRows; ++i) rows[i] = &p.a(std::min(i, p.m - 1), 0);
    Vector sums[kRows][kUsed] = {};
    const float* b = p.b.data;
    for (int64_t k = 0, at = 0; k < p.k; ++k, at += p.a.column_stride, b += p.b.row_stride) {
#pragma GCC unroll 6
      for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < kUsed; ++v) sums[i][v] += rows[i][at] * S::at(b + v * kLanes);
      }
    }
    const bool has_start = p.start.data != nullptr;
    const bool is_whole = p.n == int64_t{kUsed} * kLanes && p.c.column_stride == 1 &&
                          (!has_start || p.start.column_stride <= 1);
    float spilled[kRows][kColumns];
#pragma GCC unroll 6
    for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kUsed; ++v) {
        const int64_t j = v * kLanes;
        if (!is_whole || i >= p.m) {
          S::at(&spilled[i][j]) = sums[i][v];
        } else if (has_start && p.start.column_stride == 1) {
          S::at(&p.c(i, j)) = sums[i][v] + S::at(&p.start(i, j));
        } else {
          S::at(&p.c(i, j)) = sums[i][v] + (has_start ? p.start(i, 0) : 0.0F);
        }
      }
    }
    for (int64_t j = 0; j < p.n && !is_whole; ++j) {
      for (int64_t i = 0; i < p.m; ++i) p.c(i, j) = spilled[i][j] + (has_start ? p.start(i, j) : 0);
    }
  }

  /// A product whose b is in `scratch`, as panels.
  static void block(const Product& p, Scratch& scratch) {
    for (int64_t top = 0; top < p.m; top += kHeight) {
      const int64_t height = std::min(kHeight, p.m - top);
      Input a = p.a.from(top, 0);
      // Read in place, a transposed a would take a cache line, and often a page, per step.
      if (a.row_stride == 1 && a.column_stride > kHeight) {
        for (int64_t k = 0; k < p.k; ++k) {
          std::memcpy(&scratch.a[k * kHeight], &a(0, k), height * sizeof(float));
        }
        a = {scratch.a.data(), 1, kHeight};
      }
      for (int64_t i = 0; i < height; i += kRows) {
        for (int64_t j = 0; j < p.n; j += kColumns) {
          tile<kVectors>({std::min(kRows, height - i),
                          std::min(kColumns, p.n - j),
                          p.k,
                          a.from(i, 0),
                          {&scratch.b[j * p.k], kColumns, 1},
                          offset(p.start, top + i, j),
                          p.c.from(top + i, j)});
        }
      }
    }
  }

  static Input offset(Input start, int64_t row, int64_t column) {
    return start.data == nullptr ? start : start.from(row, column);
  }

  /// For one or two rows of a, against contiguous columns of b: packing would cost more than this.
  static void dots(const Product& p) {
    constexpr int64_t kAtOnce = 4;
    const int64_t whole = p.k / kLanes * kLanes;
    for (int64_t left = 0; left < p.n; left += kAtOnce) {
      for (int64_t i = 0; i < p.m; ++i) {
        Vector sums[kAtOnce] = {};
        for (int64_t k = 0; k < whole; k += kLanes) {
#pragma GCC unroll 4
          for (int64_t j = 0; j < kAtOnce; ++j) {
            sums[j] += S::at(&p.a(i, k)) * S::at(&p.b(k, std::min(left + j, p.n - 1)));
          }
        }
        for (int64_t j = left; j < std::min(left + kAtOnce, p.n); ++j) {
          float sum = p.start.data != nullptr ? p.start(i, j) : 0;
          for (int lane = 0; lane < kLanes; ++lane) sum += sums[j - left][lane];
          for (int64_t k = whole; k < p.k; ++k) sum += p.a(i, k) * p.b(k, j);
          p.c(i, j) = sum;
        }
      }
    }
  }

  static void run(Product p, Scratch& scratch) {
    if (p.m <= 2 && p.a.column_stride == 1 && p.b.row_stride == 1) return dots(p);
    // Transposing the smaller operand and the result may be less work than transposing b.
    if (p.b.column_stride != 1 && p.m * (p.k + 4 * p.n) < p.n * p.k) p = p.transposed();
    for (int64_t left = 0; left < p.n; left += kWidth) {
      const int64_t width = std::min(kWidth, p.n - left);
      const Matrix<float> c = p.c.from(0, left);
      for (int64_t k = 0; k < p.k; k += kDepth) {
        const int64_t depth = std::min(kDepth, p.k - k);
        for (int64_t j = 0; j < width; j += kColumns) {
          pack(p.b.from(k, left + j), depth, std::min(kColumns, width - j), &scratch.b[j * depth]);
        }
        const Input start =
            k == 0 ? offset(p.start, 0, left) : Input{c.data, c.row_stride, c.column_stride};
        block({p.m, width, depth, p.a.from(0, k), {}, start, c}, scratch);
      }
    }
  }
};

using Entry = void (*)(const Product&, Scratch&);

#if defined(__x86_64__)
[[gnu::target("avx512f,fma"), gnu::flatten]] void with_avx512(const Product& p, Scratch& scratch) {
  Kernel<16, 4>::run(p, scratch);
}

[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Product& p, Scratch& scratch) {
  Kernel<8, 2>::run(p, scratch);
}

Entry best_entry() {
  if (__builtin_cpu_supports("avx512f")) return with_avx512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? with_avx2 : nullptr;
}
#else
[[gnu::flatten]] void with_neon(const Product& p, Scratch& scratch) {
  Kernel<4, 4>::run(p, scratch);
}

Entry best_entry() { return with_neon; }
#endif

}  // namespace

void transpose(Input from, Matrix<float> to, int64_t rows, int64_t columns) {
  if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(&from(i, 0), columns, &to(i, 0));
    return;
  }
  const int64_t fast_rows = from.row_stride == 1 ? rows / 4 * 4 : 0;
  const int64_t fast_columns = columns / 4 * 4;
  for (int64_t top = 0; top < fast_rows; top += 16) {
    for (int64_t j = 0; j < fast_columns; j += 4) {
      for (int64_t i = top; i < std::min(top + 16, fast_rows); i += 4) {
        transpose_four(from.from(i, j), to.from(i, j));
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < fast_rows ? fast_columns : 0; j < columns; ++j) to(i, j) = from(i, j);
  }
}

bool is_supported() { return best_entry() != nullptr; }

void multiply(const Product& product) {
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  best_entry()(product, *scratch);
}

}  // namespace lazuli::run::gemm
