#pragma once

#include <algorithm>
#include <memory>

#include "kernels/simd/vector.h"
#include "support/parallel.h"
#include "support/pool.h"

/// Dividing work among threads, and the memory that it needs meanwhile.
namespace lazuli::kernels::LAZULI_ISA {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  /// Piece `index` of `count` nearly equal ones, which begin at multiples of `unit`.
  Range piece(int64_t index, int64_t count, int64_t unit = 1) const {
    const int64_t units = ceil_div(size(), unit);
    return {std::min(begin + units * index / count * unit, end),
            std::min(begin + units * (index + 1) / count * unit, end)};
  }
  /// Visits as few nearly equal pieces as keep each within `most`, a multiple of `unit`.
  template <class Visit>
  void for_each_piece(int64_t most, int64_t unit, Visit visit) const {
    const int64_t count = ceil_div(size(), most);
    for (int64_t i = 0; i < count; ++i) visit(piece(i, count, unit));
  }
};

/// Waking the threads costs about as much as this many vector operations.
constexpr int64_t kWorthThreads = 8192;

/// How many threads to use for so many operations on single elements.
inline int64_t threads_for(int64_t operations) {
  return std::clamp<int64_t>(operations / kLanes / kWorthThreads, 1, thread_count());
}

/// Into how many parts to cut each of so many equal tasks, to keep the threads busy: as few as
/// will do, since parts repeat some work.
inline int64_t parts_for(int64_t tasks, int64_t threads) {
  int64_t parts = 1;
  while (5 * tasks * parts < 4 * round_up(tasks * parts, threads)) ++parts;
  return round_up(tasks * parts, threads) / tasks;
}

/// Calls `body` on pieces of `count` items, each of so many operations, in parallel if that pays.
template <class Body>
void in_pieces(int64_t count, int64_t operations, Body body) {
  const int64_t threads = threads_for(count * operations);
  const int64_t pieces = std::min(count, threads == 1 ? 1 : 4 * threads);
  run_in_parallel(pieces, [&](int64_t i) { body(Range{0, count}.piece(i, pieces)); });
}

/// Uninitialized floats.
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) : data_(static_cast<float*>(pool::take(count * sizeof(float)))) {}

  float* get() const { return data_.get(); }

 private:
  struct GiveBack {
    void operator()(float* data) const { pool::give_back(data); }
  };
  std::unique_ptr<float, GiveBack> data_;
};

/// Floats that stay with this thread, and so in its cache, until its next call with the same `Tag`.
template <class Tag>
float* thread_scratch(int64_t count) {
  struct alignas(64) Line {
    float floats[16];
  };
  thread_local std::unique_ptr<Line[]> lines;
  thread_local int64_t capacity = 0;
  if (count > capacity || !lines) {
    lines = std::make_unique_for_overwrite<Line[]>(count / 16 + 1);
    capacity = count;
  }
  return reinterpret_cast<float*>(lines.get());
}

}  // namespace lazuli::kernels::LAZULI_ISA
