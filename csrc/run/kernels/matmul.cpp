#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "run/kernels/gemm.h"
#include "run/kernels/tuned.h"
#include "run/threads.h"

namespace lazuli::run::tuned {
namespace {

using at::Tensor;

/// Multiply-adds that are worth a thread.
constexpr int64_t kGrain = 1 << 15;
/// Parts begin at multiples of this, so that they hold whole tiles.
constexpr int64_t kAlignment = 16;

/// One matrix of a tensor that has two dimensions, or a batch of them in three.
template <class T>
gemm::Matrix<T> matrix(const Tensor& x, int64_t index) {
  if (!x.defined()) return {nullptr, 0, 0};
  T* data = static_cast<T*>(x.data_ptr()) + (x.dim() == 3 ? index * x.stride(0) : 0);
  return {data, x.stride(-2), x.stride(-1)};
}

/// Part `index` of `count`, cut across the longer side of the result.
gemm::Product part_of(gemm::Product p, int64_t index, int64_t count) {
  const bool by_rows = p.m > p.n;
  int64_t& size = by_rows ? p.m : p.n;
  const int64_t step = ((size + count - 1) / count + kAlignment - 1) / kAlignment * kAlignment;
  const int64_t first = std::min(index * step, size);
  size = std::min(step, size - first);
  const int64_t row = by_rows ? first : 0;
  const int64_t column = by_rows ? 0 : first;
  p.a = p.a.from(row, 0);
  p.b = p.b.from(0, column);
  p.c = p.c.from(row, column);
  if (p.start.data != nullptr) p.start = p.start.from(row, column);
  return p;
}

bool multiply(const Tensor& a, const Tensor& b, const Tensor& start, torch::jit::Stack& stack) {
  const int64_t m = a.size(-2);
  const int64_t n = b.size(-1);
  const int64_t k = a.size(-1);
  // Against one column, ATen has a matrix-vector kernel, and tiles would be mostly padding.
  if (!gemm::is_supported() || n == 1 || (m == 1 && b.stride(-2) != 1)) return false;
  std::vector<int64_t> sizes = a.sizes().vec();
  sizes.back() = n;
  const Tensor c = at::empty(sizes, a.options());
  const Tensor starts = start.defined() ? start.expand(sizes) : start;
  const int64_t batch = a.dim() == 3 ? a.size(0) : 1;
  const int64_t parts =
      std::clamp<int64_t>(m * n * k / kGrain, 1, (at::get_num_threads() + batch - 1) / batch);
  run_in_parallel(batch * parts, [&](int64_t task) {
    const int64_t i = task / parts;
    const gemm::Product whole{m,
                              n,
                              k,
                              matrix<const float>(a, i),
                              matrix<const float>(b, i),
                              matrix<const float>(starts, i),
                              matrix<float>(c, i)};
    const gemm::Product part = part_of(whole, task % parts, parts);
    if (part.m > 0 && part.n > 0) gemm::multiply(part);
  });
  stack = {c};
  return true;
}

}  // namespace

bool mm(torch::jit::Stack& stack) {
  return multiply(stack[0].toTensor(), stack[1].toTensor(), {}, stack);
}

bool addmm(torch::jit::Stack& stack) {
  return stack[3].toScalar().equal(1) && stack[4].toScalar().equal(1) &&
         multiply(stack[1].toTensor(), stack[2].toTensor(), stack[0].toTensor(), stack);
}

}  // namespace lazuli::run::tuned
