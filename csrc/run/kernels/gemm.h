#pragma once

#include <cstdint>

/// A float32 matrix product on one thread, for any strides. Each element is summed in an order that
/// depends only on the shapes.
namespace lazuli::run::gemm {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Matrix from(int64_t row, int64_t column) const {
    return {&(*this)(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// c = a * b + start, where a is m x k and b is k x n. `start` may have no data, and strides of 0.
struct Product {
  int64_t m, n, k;
  Matrix<const float> a, b, start;
  Matrix<float> c;

  Product transposed() const {
    return {n, m, k, b.transposed(), a.transposed(), start.transposed(), c.transposed()};
  }
};

/// Whether this CPU has the vector instructions that `multiply` needs.
bool is_supported();
/// No size may be 0.
void multiply(const Product& product);
/// Copies a matrix to one whose rows are contiguous. It is fast if the columns of `from` are.
void transpose(Matrix<const float> from, Matrix<float> to, int64_t rows, int64_t columns);

}  // namespace lazuli::run::gemm
