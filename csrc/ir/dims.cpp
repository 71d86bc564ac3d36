#include "ir/dims.h"

#include <algorithm>
#include <numeric>

namespace lazuli::ir {

Shape consecutive(int64_t first, size_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Matrix paddings(const Shape& low, const Shape& high) {
  Matrix pairs;
  for (size_t i = 0; i < low.size(); ++i) pairs.rows.push_back({low[i], high[i]});
  return pairs;
}

Shape or_default(const Shape& numbers, int64_t count, int64_t fallback) {
  expect(numbers.empty() || std::ssize(numbers) == count, "a list needs one entry per dimension");
  return numbers.empty() ? Shape(count, fallback) : numbers;
}

Shape other_dims(int64_t rank, const Shape& dims) {
  Shape others;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) others.push_back(dim);
  }
  expect(std::ssize(others) + std::ssize(dims) == rank, "a dimension is repeated or out of range");
  return others;
}

Shape sizes_at(const Shape& shape, const Shape& dims) {
  Shape sizes;
  for (const int64_t dim : dims) sizes.push_back(shape.at(dim));
  return sizes;
}

int64_t window_count(int64_t size, int64_t window, int64_t stride, int64_t dilation) {
  const int64_t extent = dilated(window, dilation);
  return size <= 0 || extent > size ? 0 : (size - extent) / stride + 1;
}

int64_t dilated(int64_t size, int64_t dilation) {
  return size == 0 ? 0 : (size - 1) * dilation + 1;
}

}  // namespace lazuli::ir
