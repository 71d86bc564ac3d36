#pragma once

#include "graph/loop.h"
#include "kernels/simd/vector.h"

namespace lazuli::kernels::LAZULI_ISA {

/// Primitives work on this many elements at a time.
constexpr int64_t kChunk = 4 * kLanes;

/// A term's values in a block. With a `step` of 0 they are all alike, and one chunk holds them.
struct Values {
  const float* data;
  int64_t step;
};

INLINE Values repeat(float x, float* memory) {
  UNROLLED for (int64_t i = 0; i < kChunk; i += kLanes) store(memory + i, splat(x));
  return {memory, 0};
}

/// Computes at least `count` elements, in whole chunks. Each is rounded on its own, so a result
/// does not depend on which ops share a loop. Meanwhile it fetches as many elements from `ahead`.
void apply(Primitive primitive, const Values& a, const Values& b, const Values& c, float* out,
           int64_t count, const float* ahead);

}  // namespace lazuli::kernels::LAZULI_ISA
