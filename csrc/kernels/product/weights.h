#pragma once

#include "kernels/simd/copy.h"
#include "kernels/simd/work.h"

/// Products whose right side stays as narrow as it is stored. It is widened in registers or in the
/// L1 cache, and sums are in float32.
namespace lazuli::kernels::LAZULI_ISA {

/// Against at most so many rows, a product takes as long as reading its weights.
constexpr int64_t kFewRows = 4;
/// Columns are shared out in multiples of this.
constexpr int64_t kStrip = 4 * kLanes;
/// A part of the depth begins at a multiple of this.
constexpr int64_t kDepthUnit = 32;

/// Calls `times_row(row, columns, sums)` for each row, on so few columns at a time that further
/// rows find their weights in the cache.
template <class TimesRow>
void row_by_row(int64_t m, Range columns, int64_t unit, Matrix<float> sums, TimesRow times_row) {
  if (m == 1) return times_row(0, columns, sums.data);
  columns.for_each_piece(2 * kStrip, unit, [&](Range part) {
    for (int64_t i = 0; i < m; ++i) times_row(i, part, &sums(i, part.begin - columns.begin));
  });
}

/// A matrix of `depth` rows and `width` columns, in some format.
class Weights {
 public:
  Weights(int64_t rows, int64_t columns) : depth(rows), width(columns) {}
  virtual ~Weights() = default;

  /// Writes a row of the left side as `times_row` wants it, over `2 * depth + 512` floats at most.
  virtual void arrange(const float* row, float* arranged) const {
    std::copy_n(row, depth, arranged);
  }
  /// The columns begin at a multiple of `narrowest()`.
  virtual void times_row(const float* arranged, Range columns, float* sums) const = 0;
  /// The same for a few rows, with the same bits.
  virtual void times_rows(Input arranged, int64_t m, Range columns, Matrix<float> sums) const {
    row_by_row(m, columns, narrowest(), sums,
               [&](int64_t i, Range part, float* out) { times_row(&arranged(i, 0), part, out); });
  }
  virtual int64_t narrowest() const { return kStrip; }
  /// Widens at most a strip of columns.
  virtual void unpack(Range rows, Range columns, Matrix<float> to) const = 0;

  const int64_t depth, width;
};

/// Takes some rows and columns of a product, on the thread that has made them.
using Finish = std::function<void(Range rows, Range columns, Input sums)>;

/// `a` has `m` contiguous rows. It runs on all threads.
void multiply_weights(Input a, int64_t m, const Weights& b, const Finish& finish);

/// How such a product is shared out. Against few rows, each task takes columns from a multiple of
/// `unit` on. Against more it takes a block, and may write whole strips of its sums.
void by_columns(int64_t m, int64_t width, int64_t depth, int64_t unit, const Finish& finish,
                const std::function<void(Range columns, Matrix<float> sums)>& block);
void by_blocks(int64_t m, int64_t width, int64_t depth, const Finish& finish,
               const std::function<void(Range rows, Range columns, Matrix<float> sums)>& block);

/// Columns are read so many at a time, each from its own part of a task's. One core fetches half as
/// much again from several distant streams as from one.
constexpr int64_t kStreams = 4;

/// Much further ahead gets in the way of the hardware's own prefetcher.
INLINE void read_ahead(const void* place) {
  __builtin_prefetch(static_cast<const char*>(place) + 384);
}

/// Weights with one `T` for each element, and any strides.
template <class T>
class PlainWeights : public Weights {
 public:
  PlainWeights(Matrix<const T> matrix, int64_t rows, int64_t columns)
      : Weights(rows, columns), matrix_(matrix) {}

  /// Either stride must be 1.
  void times_row(const float* row, Range columns, float* sums) const override {
    matrix_.row_stride == 1 ? dot_columns<1>({row}, columns, {sums}) : add_rows(row, columns, sums);
  }

  void times_rows(Input rows, int64_t m, Range columns, Matrix<float> sums) const override {
    if (matrix_.row_stride != 1 || m == 1) return Weights::times_rows(rows, m, columns, sums);
    if (m == 2) return dot_columns<2>(rows, columns, sums);
    m == 3 ? dot_columns<3>(rows, columns, sums) : dot_columns<kFewRows>(rows, columns, sums);
  }

  int64_t narrowest() const override { return matrix_.row_stride == 1 ? kStreams : kStrip; }

  void unpack(Range rows, Range columns, Matrix<float> to) const override {
    convert_matrix(matrix_.from(rows.begin, columns.begin), to, rows.size(), columns.size());
  }

 private:
  static constexpr int64_t kAtOnce = 4;

  INLINE static Floats at(const T* from, int64_t lanes) {
    return lanes >= kLanes ? load(from) : load(from, lanes);
  }

  template <int64_t kRows, int64_t kColumns>
  INLINE void dot(Input rows, int64_t column, int64_t spacing, Matrix<float> out) const {
    const T* first = &matrix_(0, column);
    const int64_t pitch = spacing * matrix_.column_stride;
    Floats sums[kRows][kColumns] = {};
    for_each_vector(depth, [&](int64_t k, int64_t n) __attribute__((always_inline)) {
      // Each stream has its turn once for each cache line.
      constexpr int64_t kTurns = std::max<int64_t>(kColumns * kLanes * sizeof(T) / 64, 1);
      UNROLLED for (int64_t j = 0; j < kTurns; ++j)
          read_ahead(first + ((k / kLanes * kTurns + j) & (kColumns - 1)) * pitch + k);
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
        const Floats weights = at(first + j * pitch + k, n);
        UNROLLED for (int64_t i = 0; i < kRows; ++i) sums[i][j] +=
            load(&rows(i, 0) + k, n) * weights;
      }
    });
    UNROLLED for (int64_t i = 0; i < kRows; ++i) {
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) out(i, j * spacing) = sum_lanes(sums[i][j]);
    }
  }

  template <int64_t kRows>
  void dot_columns(Input rows, Range columns, Matrix<float> out) const {
    constexpr int64_t kColumns = kRows * kStreams < kRegisters ? kStreams : kStreams / 2;
    const int64_t spacing = columns.size() / kColumns;
    for (int64_t j = 0; j < spacing; ++j)
      dot<kRows, kColumns>(rows, columns.begin + j, spacing, out.from(0, j));
    for (int64_t j = kColumns * spacing; j < columns.size(); ++j)
      dot<kRows, 1>(rows, columns.begin + j, 0, out.from(0, j));
  }

  void add_rows(const float* row, Range columns, float* sums) const {
    std::fill_n(sums, round_up(columns.size(), kLanes), 0.0F);
    const auto add = [&]<int64_t kRows>(int64_t top) __attribute__((always_inline)) {
      const Matrix<const T> rows = matrix_.from(top, columns.begin);
      for_each_vector(columns.size(), [&](int64_t j, int64_t n) __attribute__((always_inline)) {
        Floats sum = load(sums + j);
        UNROLLED for (int64_t i = 0; i < kRows; ++i) {
          __builtin_prefetch(&rows(i, 0) + 2 * kAtOnce * rows.row_stride + j);
          sum += row[top + i] * at(&rows(i, 0) + j, n);
        }
        store(sums + j, sum);
      });
    };
    int64_t top = 0;
    for (; top + kAtOnce <= depth; top += kAtOnce) add.template operator()<kAtOnce>(top);
    for (; top < depth; ++top) add.template operator()<1>(top);
  }

  Matrix<const T> matrix_;
};

/// The same in contiguous panels that are a strip wide.
template <class T>
class PackedWeights : public Weights {
 public:
  PackedWeights(const T* panels, int64_t rows, int64_t columns)
      : Weights(rows, columns), panels_(panels) {}

  void times_row(const float* row, Range columns, float* sums) const override {
    for (int64_t left = columns.begin; left < columns.end; left += kStrip, sums += kStrip)
      panel_at(left).times_row(row, {0, kStrip}, sums);
  }

  void unpack(Range rows, Range columns, Matrix<float> to) const override {
    panel_at(columns.begin).unpack(rows, {0, kStrip}, to);
  }

 private:
  PlainWeights<T> panel_at(int64_t left) const {
    return {{panels_ + left * depth, kStrip}, depth, kStrip};
  }

  const T* panels_;
};

}  // namespace lazuli::kernels::LAZULI_ISA
