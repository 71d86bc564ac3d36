// A sparse matrix, given by its entries in any order, times a dense one.

#include <stdexcept>

#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

struct SparseProduct {
  Slot values, rows, columns, dense, result;

  /// Computes some rows of the result. Each gets its terms in order, whatever the threads.
  template <class T>
  void run(const Arguments& in, Range owned) const {
    constexpr int64_t kBlock = 512;
    const int64_t count = values.numel(), width = result.size(1);
    const int64_t in_vectors = width / kLanesOf<T> * kLanesOf<T>;
    const uint64_t height = result.size(0), depth = dense.size(0);
    const int64_t *row_of = rows.as<int64_t>(in), *column_of = columns.as<int64_t>(in);
    const int64_t row_step = rows.stride(0), column_step = columns.stride(0);
    const int64_t value_step = values.stride(0);
    const T *value_of = values.as<T>(in), *table = dense.as<T>(in);
    T* const sums = result.as<T>(in);
    std::fill_n(sums + owned.begin * width, owned.size() * width, T{0});
    for (int64_t first = 0; first < count; first += kBlock) {
      // A branch on each row would be mispredicted for a transposed matrix.
      std::array<int64_t, kBlock> mine;
      int64_t found = 0;
      for (int64_t i = first; i < std::min(first + kBlock, count); ++i) {
        const uint64_t row = row_of[i * row_step], column = column_of[i * column_step];
        if (row >= height || column >= depth) throw std::out_of_range("An index is out of range.");
        mine[found] = i;
        found += row - owned.begin < static_cast<uint64_t>(owned.size());
      }
      for (const int64_t i : std::span(mine).first(found)) {
        T* const to = sums + row_of[i * row_step] * width;
        const T* const from = table + column_of[i * column_step] * width;
        const T value = value_of[i * value_step];
        int64_t j = 0;
        for (; j < in_vectors; j += kLanesOf<T>)
          put(to + j, vector_at(to + j) + value * vector_at(from + j));
        for (; j < width; ++j) to[j] += value * from[j];
      }
    }
  }
};

}  // namespace

Kernel sparse_product(const Site& site) {
  const SparseProduct product{site.tensor("values"), site.tensor("rows"), site.tensor("columns"),
                              site.tensor("dense"), site.result(0)};
  const DType dtype = product.result.dtype;
  if (!are_contiguous({product.dense, product.result}) || !is_float(dtype) ||
      product.values.dtype != dtype || product.rows.dtype != DType::kI64 ||
      product.columns.dtype != DType::kI64) {
    return {};
  }
  return [=](const Arguments& in) {
    const int64_t width = product.result.size(1);
    // Each thread reads all of the indices, so narrow rows are worth few threads.
    const int64_t threads = std::min(threads_for(product.values.numel() * (8 * width + 4 * kLanes)),
                                     ceil_div(width, 4) + 1);
    run_in_parallel(threads, [&](int64_t i) {
      const Range owned = Range{0, product.result.size(0)}.piece(i, threads);
      dtype == DType::kF32 ? product.run<float>(in, owned) : product.run<double>(in, owned);
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
