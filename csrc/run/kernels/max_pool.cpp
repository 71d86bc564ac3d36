// ATen's channels-first kernel branches on every element, unpredictably. This one selects, in four
// planes at once.

#include <ATen/native/Pool.h>
#include <ATen/ops/empty.h>

#include <limits>

#include "run/kernels/tuned.h"
#include "run/threads.h"

namespace lazuli::run::tuned {
namespace {

using Floats [[gnu::vector_size(16)]] = float;
using Integers [[gnu::vector_size(16)]] = int32_t;
constexpr int64_t kLanes = 4;

/// The windows along one dimension.
struct Axis {
  Axis(const torch::jit::Stack& stack, size_t axis)
      : size(stack[0].toTensor().size(2 + static_cast<int64_t>(axis))) {
    const auto pick = [&](size_t argument, int64_t otherwise) {
      const auto list = stack[argument].toListRef();
      return list.empty() ? otherwise : list[std::min(axis, list.size() - 1)].toInt();
    };
    window = pick(1, 1);
    stride = pick(2, window);
    padding = pick(3, 0);
    dilation = pick(4, 1);
    count = at::native::pooling_output_shape(size, window, padding, stride, dilation,
                                             stack[5].toBool());
  }
  int64_t begin(int64_t i) const { return std::max<int64_t>(i * stride - padding, 0); }
  int64_t end(int64_t i) const { return std::min(i * stride - padding + window, size); }

  int64_t size, window = 0, stride = 0, padding = 0, dilation = 0, count = 0;
};

/// Pools `kLanes` consecutive planes.
void pool(const Axis& rows, const Axis& columns, const float* x, float* values, int64_t* indices) {
  const int64_t plane = rows.size * columns.size;
  const int64_t pooled = rows.count * columns.count;
  for (int64_t i = 0; i < rows.count; ++i) {
    for (int64_t j = 0; j < columns.count; ++j) {
      Floats best = Floats{} - std::numeric_limits<float>::infinity();
      Integers where =
          Integers{} + static_cast<int32_t>(rows.begin(i) * columns.size + columns.begin(j));
      for (int64_t row = rows.begin(i); row < rows.end(i); ++row) {
        for (int64_t column = columns.begin(j); column < columns.end(j); ++column) {
          const int64_t at = row * columns.size + column;
          const Floats next{x[at], x[at + plane], x[at + 2 * plane], x[at + 3 * plane]};
          const Integers wins = (next > best) | (next != next);
          best = wins ? next : best;
          where = wins ? Integers{} + static_cast<int32_t>(at) : where;
        }
      }
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        values[lane * pooled + i * columns.count + j] = best[lane];
        indices[lane * pooled + i * columns.count + j] = where[lane];
      }
    }
  }
}

}  // namespace

bool max_pool2d_with_indices(torch::jit::Stack& stack) {
  const at::Tensor x = stack[0].toTensor();
  if (x.dim() != 4 || !x.is_contiguous()) return false;
  const Axis rows(stack, 0);
  const Axis columns(stack, 1);
  const int64_t planes = x.size(0) * x.size(1);
  if (planes % kLanes != 0 || rows.dilation != 1 || columns.dilation != 1 ||
      rows.size * columns.size > std::numeric_limits<int32_t>::max()) {
    return false;
  }
  const at::Tensor values =
      at::empty({x.size(0), x.size(1), rows.count, columns.count}, x.options());
  const at::Tensor indices = at::empty(values.sizes(), at::kLong);
  run_in_parallel(planes / kLanes, [&](int64_t group) {
    const int64_t first = group * kLanes * rows.count * columns.count;
    pool(rows, columns, x.const_data_ptr<float>() + group * kLanes * rows.size * columns.size,
         values.mutable_data_ptr<float>() + first, indices.mutable_data_ptr<int64_t>() + first);
  });
  stack = {values, indices};
  return true;
}

}  // namespace lazuli::run::tuned
