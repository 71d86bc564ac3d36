#pragma once

#include "kernels/product/prefetcher.h"
#include "kernels/simd/copy.h"
#include "kernels/simd/epilogue.h"
#include "kernels/simd/work.h"

/// The matrix product, for any strides.
namespace lazuli::kernels::LAZULI_ISA {

/// A tile of the result is summed in registers. These are its greatest width, and a multiple of its
/// heights.
constexpr int64_t kTileColumns = kLanes * (kRegisters == 32 ? 4 : 2);
constexpr int64_t kTileRows = 24;
/// So few rows are multiplied with the columns of b where they lie.
constexpr int64_t kDottedRows = 4;

/// c = epilogue(a * b + start), where a is m x k and b is k x n. No size may be 0.
struct Product {
  int64_t m, n, k;
  Input a, b;
  Matrix<float> c;   ///< Its rows are contiguous.
  Input start = {};  ///< It may have no data. Its column stride is 0 or 1.
  Epilogue epilogue = {};
  /// If given, a(i, j) is `a.data[a_rows[i] + a_columns[j]]`: the patches of an image, in place.
  const int64_t* a_rows = nullptr;
  const int64_t* a_columns = nullptr;
  Prefetcher* prefetcher = nullptr;  ///< advanced as the product goes
  /// If given, it is called on each finished part of c, while that is in the cache.
  const std::function<void(const Product& part)>* tail = nullptr;
  /// If not 0, b lies in panels that are a tile wide and so far apart. It begins `skipped` columns
  /// into the first.
  int64_t panel_stride = 0, skipped = 0;
  /// It goes by tiles however few rows it has, and so rounds as it would with panels.
  bool is_tiled = false;

  /// Takes b from contiguous panels.
  void read_panels(const float* panels) {
    b = {panels, kTileColumns};
    panel_stride = k * kTileColumns;
    is_tiled = true;
  }
  /// The product that gives these rows and columns of c.
  Product part(Range rows, Range columns) const;
  /// The product over these columns of a.
  Product terms(Range depth) const;
};

/// On this thread.
void multiply(const Product& product);
/// `count` products of one shape, on all threads.
void multiply_all(int64_t count, const std::function<Product(int64_t)>& product);

}  // namespace lazuli::kernels::LAZULI_ISA
