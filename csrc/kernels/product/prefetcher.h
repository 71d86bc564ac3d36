#pragma once

#include <array>

#include "kernels/simd/copy.h"

namespace lazuli::kernels::LAZULI_ISA {

/// Fetches what a kernel will need next into the L2 cache, a few lines at a time, while it computes
/// with what it has. The hardware follows a stream only while the stream is being read.
class Prefetcher {
 public:
  /// Either stride must be 1. A fourth matrix is ignored.
  void add(Input matrix, int64_t rows, int64_t columns) {
    if (matrix.column_stride != 1) {
      matrix = matrix.transposed();
      std::swap(rows, columns);
    }
    if (matrix.column_stride != 1 || rows <= 0 || count_ == regions_.size()) return;
    regions_[count_++] = {matrix.data, matrix.row_stride, rows, columns};
  }

  INLINE void advance(int64_t lines) {
    while (count_ > 0 && lines > 0) {
      Region& region = regions_[count_ - 1];
      for (; lines > 0 && column_ < region.columns; --lines, column_ += kLine) {
        __builtin_prefetch(region.row + column_, 0, 2);
      }
      if (column_ < region.columns) return;
      column_ = 0;
      region.row += region.stride;
      if (--region.rows == 0) --count_;
    }
  }

 private:
  static constexpr int64_t kLine = 16;

  struct Region {
    const float* row;
    int64_t stride, rows, columns;
  };

  std::array<Region, 3> regions_;
  size_t count_ = 0;
  int64_t column_ = 0;
};

}  // namespace lazuli::kernels::LAZULI_ISA
