#pragma once

#include <algorithm>

#include "kernels/kernels.h"
#include "kernels/simd/functions.h"

/// Work along one contiguous row. `element(index, lanes)` gives a vector of it.
namespace lazuli::kernels::LAZULI_ISA {

/// Short runs are summed in float32, and their totals in float64.
template <class Element>
INLINE float row_sum(int64_t size, Element element) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Floats sum{};
    for_each_vector(std::min(kRun, size - first),
                    [&](int64_t i, int64_t n) __attribute__((always_inline)) {
                      sum += first_lanes(element(first + i, n), n, 0);
                    });
    total += sum_lanes(sum);
  }
  return static_cast<float>(total);
}

/// It passes over NaNs.
template <class Element>
INLINE float row_max(int64_t size, Element element) {
  Floats best = splat(-kInfinity);
  for_each_vector(size, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    best = at_least(best, first_lanes(element(i, n), n, -kInfinity));
  });
  return fold_lanes(best, at_least);
}

template <class Element>
INLINE void fill_row(int64_t size, float* out, Element element) {
  for_each_vector(size, [&](int64_t i, int64_t n)
                            __attribute__((always_inline)) { store(out + i, element(i, n), n); });
}

inline void require_finite(int64_t size, const float* x) {
  Floats zeros{};
  for_each_vector(size, [&](int64_t i, int64_t n) { zeros += load(x + i, n) * 0; });
  if (sum_lanes(zeros) != 0) throw Declined();
}

/// Sets `out` to exp(x - shift), and gives its sum.
INLINE float exponentiate(int64_t size, const float* x, float shift, float* out) {
  return row_sum(size, [=](int64_t i, int64_t n) {
    const Floats y = exp(load(x + i, n) - shift);
    store(out + i, y, n);
    return y;
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
