#pragma once

#include <stdexcept>
#include <string>

#include "ir/function.h"

/// Arithmetic on lists of dimensions and sizes.
namespace lazuli::ir {

/// `numbers`, or `count` times `fallback` if there are none.
Shape or_default(const Shape& numbers, int64_t count, int64_t fallback);
/// The dimensions below `rank` that are not among `dims`, in order. `dims` must be distinct and in
/// range.
Shape other_dims(int64_t rank, const Shape& dims);
/// The entries of `shape` at `dims`.
Shape sizes_at(const Shape& shape, const Shape& dims);
/// How many places a window has along one dimension, whose size includes the padding.
int64_t window_count(int64_t size, int64_t window, int64_t stride, int64_t dilation);
/// The size of a dimension once its elements are `dilation` apart.
int64_t dilated(int64_t size, int64_t dilation);
/// A row of low and high padding for each dimension.
Matrix paddings(const Shape& low, const Shape& high);
/// `first`, `first + 1`, ...
Shape consecutive(int64_t first, size_t count);

inline void expect(bool condition, const char* complaint) {
  if (!condition) throw std::logic_error(std::string("StableHLO writer: ") + complaint);
}

}  // namespace lazuli::ir
