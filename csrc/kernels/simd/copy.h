#pragma once

#include <span>

#include "graph/layout.h"
#include "kernels/simd/halves.h"

/// Copies between layouts, and between float32 and the narrower types.
namespace lazuli::kernels::LAZULI_ISA {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_stride = 0, column_stride = 1;

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Matrix from(int64_t row, int64_t column) const {
    return {data == nullptr ? nullptr : &(*this)(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  // NOLINTNEXTLINE(google-explicit-constructor): as for a pointer
  operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

using Input = Matrix<const float>;

/// On this thread. It is fast if the rows of `to`, and the rows or columns of `from`, are
/// contiguous.
void copy_matrix(Input from, Matrix<float> to, int64_t rows, int64_t columns);
/// The same from or to a float of 16 bits, or from int8. The other type is float32.
template <class From, class To>
void convert_matrix(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns);

using Extents = std::span<const int64_t>;

/// On all threads.
void copy_tensor(Extents sizes, const float* from, Extents from_strides, float* to,
                 Extents to_strides);

/// The same for elements of 2 bytes, or of a multiple of 4.
void copy_elements(const Layout& layout, const void* from, void* to, Extents to_strides);
/// The same into another `dtype`, for the types of `convert_matrix`.
void convert_elements(const Layout& layout, const void* from, DType dtype, void* to,
                      Extents to_strides);

}  // namespace lazuli::kernels::LAZULI_ISA
