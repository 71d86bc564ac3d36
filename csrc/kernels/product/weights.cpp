#include "kernels/product/weights.h"

#include "kernels/product/gemm.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// The block of sums that one task makes, and the depth that it widens at a time.
constexpr int64_t kTaskRows = 264, kTaskColumns = 192, kLayer = 320;
/// Against few rows, a task goes on for so many columns before it finishes them.
constexpr int64_t kFewRowsColumns = 1024;
/// A core fetches so many weights in the time that waking it takes. One core gets only a small part
/// of a server's bandwidth, so even small layers are shared out.
constexpr int64_t kWeightsPerThread = 16 << 10;
/// Each task has to get its streams going, so a thread has several only if they are this long.
constexpr int64_t kWeightsPerTask = 1 << 20;

/// Whether the elements would be finite even if they were a million times as large.
bool is_moderate(Input a, int64_t m, int64_t depth) {
  Floats zeros{};
  for (int64_t i = 0; i < m; ++i)
    for_each_vector(depth, [&](int64_t k, int64_t n) { zeros += load(&a(i, k), n) * 0x1p20F * 0; });
  return sum_lanes(zeros) == 0;
}

void multiply_block(Input a, const Weights& b, Range rows, Range columns, Matrix<float> sums) {
  const Matrix<float> strip{thread_scratch<Weights>(kLayer * kStrip), kStrip};
  Range{0, b.depth}.for_each_piece(kLayer, kDepthUnit, [&](Range layer) {
    for (int64_t left = columns.begin; left < columns.end; left += kStrip) {
      const Range part{left, std::min(left + kStrip, columns.end)};
      const Matrix<float> c = sums.from(0, left - columns.begin);
      b.unpack(layer, part, strip);
      multiply({rows.size(), part.size(), layer.size(), a.from(rows.begin, layer.begin), strip, c,
                layer.begin > 0 ? Input(c) : Input()});
    }
  });
}

}  // namespace

void by_columns(int64_t m, int64_t width, int64_t depth, int64_t unit, const Finish& finish,
                const std::function<void(Range, Matrix<float>)>& block) {
  const int64_t threads = std::clamp<int64_t>(width * depth / kWeightsPerThread, 1, thread_count());
  const int64_t each = std::clamp<int64_t>(width * depth / threads / kWeightsPerTask, 1, 4);
  const int64_t tasks = std::min(each * threads, ceil_div(width, unit));
  run_in_parallel(tasks, [&](int64_t task) {
    const Matrix<float> sums{thread_scratch<Finish>(m * kFewRowsColumns), kFewRowsColumns};
    const Range mine = Range{0, width}.piece(task, tasks, unit);
    mine.for_each_piece(kFewRowsColumns, unit, [&](Range columns) {
      block(columns, sums);
      finish({0, m}, columns, sums);
    });
  });
}

void by_blocks(int64_t m, int64_t width, int64_t depth, const Finish& finish,
               const std::function<void(Range, Range, Matrix<float>)>& block) {
  constexpr int64_t kPitch = kTaskColumns + 16;
  // Threads that share rows each unpack the same weights, so they share columns first.
  const int64_t threads = threads_for(m * width * depth / 2);
  const int64_t across =
      std::min(round_up(ceil_div(width, kTaskColumns), threads), ceil_div(width, kStrip));
  const int64_t down =
      std::max(ceil_div(m, kTaskRows), std::min(threads / across, ceil_div(m, kTileRows)));
  const auto task = [&](int64_t i) {
    const Range rows = Range{0, m}.piece(i % down, down, 6);
    const Range columns = Range{0, width}.piece(i / down, across, kStrip);
    const Matrix<float> sums{thread_scratch<Finish>(kTaskRows * kPitch), kPitch};
    block(rows, columns, sums);
    finish(rows, columns, sums);
  };
  if (threads > 1) return run_in_parallel(across * down, task);
  for (int64_t i = 0; i < across * down; ++i) task(i);
}

void multiply_weights(Input a, int64_t m, const Weights& b, const Finish& finish) {
  // Codes are multiplied before their offset is taken away, and before they are scaled.
  if (m > kFewRows || !is_moderate(a, m, b.depth)) {
    return by_blocks(m, b.width, b.depth, finish,
                     [&](Range rows, Range columns, Matrix<float> sums) {
                       multiply_block(a, b, rows, columns, sums);
                     });
  }
  const int64_t pitch = round_up(2 * b.depth + 512, 16);
  const Scratch arranged(m * pitch);
  for (int64_t i = 0; i < m; ++i) b.arrange(&a(i, 0), arranged.get() + i * pitch);
  by_columns(m, b.width, b.depth, b.narrowest(), finish, [&](Range columns, Matrix<float> sums) {
    b.times_rows({arranged.get(), pitch}, m, columns, sums);
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
