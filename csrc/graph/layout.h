#pragma once

#include "graph/type.h"

namespace lazuli {

/// How a tensor's elements lie in its storage, apart from where the first one is.
struct Layout {
  DType dtype = DType::kF32;
  int64_t item_size = 4;
  Shape sizes;
  Shape strides;
  bool conjugate = false;
  bool negative = false;

  int64_t rank() const { return std::ssize(sizes); }
  /// A negative `dim` counts from the end. A 0-dim tensor has one element along any.
  int64_t size(int64_t dim) const {
    return sizes.empty() ? 1 : sizes[dim < 0 ? dim + rank() : dim];
  }
  int64_t numel() const { return element_count(sizes); }
  int64_t bytes() const { return numel() * item_size; }
  /// The number of storage elements from the first one used to the last, inclusive.
  int64_t span() const;
  /// Whether the elements fill their span, each once.
  bool is_dense() const;
  /// Whether it is dense with the dimensions in order.
  bool is_contiguous() const;
  Layout contiguous() const;
  /// The dense layout that has dimension 1 innermost, and the others in order.
  Layout channels_last() const;
  bool is_channels_last() const;
  /// Whether it reaches from the first of so many bytes to the last, so that its offset is 0.
  bool spans(int64_t storage_bytes) const { return span() * item_size == storage_bytes; }
  /// Whether it also has each of them once.
  bool covers(int64_t storage_bytes) const { return bytes() == storage_bytes && is_dense(); }
  /// The dimensions from the outermost in memory to the innermost.
  Shape memory_order() const;

  bool operator==(const Layout&) const = default;
};

}  // namespace lazuli
