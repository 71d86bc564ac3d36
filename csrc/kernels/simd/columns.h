#pragma once

#include <array>
#include <vector>

#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {

/// Sums `kCount` quantities down each column of a matrix. `terms(row, column, lanes)` gives a
/// vector of each. Short runs are summed in float32, and their totals in float64.
template <size_t kCount, class Terms>
std::array<std::vector<double>, kCount> column_sums(int64_t rows, int64_t columns, Terms terms) {
  constexpr int64_t kAtOnce = 8;
  constexpr int64_t kRun = 512;
  const int64_t pitch = round_up(columns, 16);
  const int64_t size = static_cast<int64_t>(kCount) * pitch;
  const int64_t runs =
      std::min(rows, round_up(ceil_div(rows, kRun), threads_for(4 * rows * columns)));
  const Scratch partial(runs * size);
  in_pieces(runs, 4 * ceil_div(rows, runs) * columns, [&](Range mine) {
    for (int64_t run = mine.begin; run < mine.end; ++run) {
      float* sums = partial.get() + run * size;
      std::fill_n(sums, size, 0.0F);
      const Range range = Range{0, rows}.piece(run, runs);
      for (int64_t top = range.begin; top < range.end; top += kAtOnce) {
        for_each_vector(columns, [&](int64_t c, int64_t n) __attribute__((always_inline)) {
          std::array<Floats, kCount> few{};
          for (int64_t row = top; row < std::min(top + kAtOnce, range.end); ++row) {
            const std::array<Floats, kCount> next = terms(row, c, n);
            UNROLLED for (size_t i = 0; i < kCount; ++i) few[i] += next[i];
          }
          UNROLLED for (size_t i = 0; i < kCount; ++i)
              store(sums + i * pitch + c, load(sums + i * pitch + c) + few[i]);
        });
      }
    }
  });
  std::array<std::vector<double>, kCount> totals;
  for (size_t i = 0; i < kCount; ++i) {
    totals[i].resize(columns);
    for (int64_t run = 0; run < runs; ++run) {
      const float* sums = partial.get() + run * size + i * pitch;
#pragma omp simd
      for (int64_t c = 0; c < columns; ++c) totals[i][c] += sums[c];
    }
  }
  return totals;
}

struct Moments {
  double mean, variance;
};

std::vector<Moments> column_moments(const float* x, int64_t rows, int64_t columns);
/// What the gradient of a norm needs: the sums of `g`, and of `g * (x - centers)`.
std::array<std::vector<double>, 2> gradient_sums(const float* g, const float* x,
                                                 const float* centers, int64_t rows,
                                                 int64_t columns);

/// Sets a dense matrix to `element(index, column, lanes)`, a vector at a time.
template <class Element>
void fill_columns(int64_t rows, int64_t columns, float* out, Element element) {
  in_pieces(rows, 6 * columns, [&](Range range) {
    const Element local = element;  // which no store can be taken to change
    const int64_t width = columns;
    float* const data = out;
    for (int64_t at = range.begin * width; at < range.end * width; at += width) {
      for_each_vector(width, [&](int64_t c, int64_t n) __attribute__((always_inline)) {
        store(data + at + c, local(at + c, c, n), n);
      });
    }
  });
}

/// Room for a number per column, from any of which a vector may be read.
inline std::vector<float> per_column(int64_t columns) {
  return std::vector<float>(columns + kLanes);
}

}  // namespace lazuli::kernels::LAZULI_ISA
