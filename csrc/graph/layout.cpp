#include "graph/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace lazuli {

int64_t Layout::span() const {
  if (numel() == 0) return 0;
  int64_t last = 0;
  for (int64_t d = 0; d < rank(); ++d) last += (sizes[d] - 1) * strides[d];
  return last + 1;
}

bool Layout::is_dense() const {
  if (numel() == 0) return true;
  const Shape order = memory_order();
  int64_t expected = 1;
  for (const int64_t d : std::views::reverse(order)) {
    if (sizes[d] != 1 && strides[d] != expected) return false;
    expected *= sizes[d];
  }
  return true;
}

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  for (int64_t d = rank() - 1; d >= 0; expected *= sizes[d--]) {
    if (sizes[d] != 1 && strides[d] != expected) return false;
  }
  return true;
}

Layout Layout::contiguous() const {
  Layout result = *this;
  for (int64_t d = rank() - 1, stride = 1; d >= 0; stride *= sizes[d--]) result.strides[d] = stride;
  return result;
}

Layout Layout::channels_last() const {
  Layout moved = *this;
  int64_t stride = sizes[1];
  for (int64_t d = rank() - 1; d >= 0; --d) {
    moved.strides[d] = d == 1 ? 1 : std::exchange(stride, stride * sizes[d]);
  }
  return moved;
}

bool Layout::is_channels_last() const {
  if (rank() < 2) return false;
  const Layout moved = channels_last();
  for (int64_t d = 0; d < rank(); ++d) {
    if (sizes[d] != 1 && strides[d] != moved.strides[d]) return false;
  }
  return true;
}

Shape Layout::memory_order() const {
  Shape order(rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return std::tuple(strides[b], sizes[b], a) < std::tuple(strides[a], sizes[a], b);
  });
  return order;
}

}  // namespace lazuli
