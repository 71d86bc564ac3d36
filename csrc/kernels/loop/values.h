#pragma once

#include "graph/loop.h"
#include "kernels/simd/vector.h"

/// How the values of a loop's terms lie in memory.
namespace lazuli::kernels::LAZULI_ISA {

/// Primitives work on this many elements at a time.
constexpr int64_t kChunk = 4 * kLanes;

/// Writes whole vectors, and so may spill past `count`.
template <class T>
INLINE void spread(T x, int64_t count, T* out) {
  for (int64_t i = 0; i < count; i += kLanesOf<T>) put(out + i, x - Vector<T>{});
}

/// A term's values in a block. With a `step` of 0 they are all alike, and one chunk holds them.
struct Values {
  const void* data;
  int64_t step;

  template <class T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
};

template <class T>
INLINE Values repeat(T x, void* memory) {
  spread(x, kChunk, static_cast<T*>(memory));
  return {memory, 0};
}

/// Calls `visit` with a zero of the type that a term of this dtype has.
template <class Visit>
INLINE auto with_type(DType dtype, Visit visit) {
  return dtype == DType::kF32   ? visit(float{})
         : dtype == DType::kF64 ? visit(double{})
                                : visit(int64_t{});
}

/// What the `source` of a constant stands for.
template <class T>
T constant_from(int64_t source) {
  return std::is_integral_v<T> ? static_cast<T>(source)
                               : static_cast<T>(std::bit_cast<double>(source));
}

struct Operands {
  Values a, b, c;
  void* out;
  /// Elements, which are computed in whole chunks; for an operation on rows, the rows.
  int64_t count;
  /// Meanwhile as many elements are fetched from here, unless it is `out`.
  const void* ahead;
};

/// A primitive, ready to run. Each element is rounded on its own, so a result does not depend on
/// which ops share a loop.
struct Operation {
  void (*run)(const Operation&, const Operands&) = nullptr;
  void (*library_function)() = nullptr;
  int64_t row = 1;
};

/// Short runs are summed in `T`, and their totals in 64 bits. Integers wrap around.
template <class T>
INLINE T sum_of(const T* x, int64_t count) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  constexpr int64_t kStep = kLanesOf<T>;
  constexpr int64_t kRun = 256 * kStep;
  const auto* terms = reinterpret_cast<const Sum*>(x);
  std::conditional_t<std::is_integral_v<T>, uint64_t, double> total = 0;
  int64_t i = 0;
  while (i + kStep <= count) {
    Vector<Sum> sums[4] = {};
    const int64_t end = std::min(i + kRun, count);
    for (; i + 4 * kStep <= end; i += 4 * kStep) {
      UNROLLED for (int64_t v = 0; v < 4; ++v) sums[v] += vector_at(terms + i + v * kStep);
    }
    for (; i + kStep <= end; i += kStep) sums[0] += vector_at(terms + i);
    const Vector<Sum> all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    if constexpr (std::is_same_v<T, float>) {
      total += sum_lanes(all);
    } else {
      UNROLLED for (int64_t lane = 0; lane < kStep; ++lane) total += all[lane];
    }
  }
  Sum rest = 0;
  for (; i < count; ++i) rest += terms[i];
  return static_cast<T>(count < kStep ? rest : total + rest);
}

}  // namespace lazuli::kernels::LAZULI_ISA
