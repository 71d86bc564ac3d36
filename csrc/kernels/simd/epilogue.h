#pragma once

#include "kernels/simd/functions.h"

namespace lazuli::kernels::LAZULI_ISA {

/// What a kernel does to each result on its way to memory: a bias or a batch norm, per channel, and
/// then a ReLU or another clamp.
struct Epilogue {
  /// Both or neither. A vector may be read from any channel on.
  const float* scale = nullptr;
  const float* shift = nullptr;
  float low = -kInfinity, high = kInfinity;

  Epilogue from(int64_t channel) const {
    return scale == nullptr ? *this : Epilogue{scale + channel, shift + channel, low, high};
  }
  INLINE Floats operator()(Floats x, int64_t channel) const {
    if (scale != nullptr) x = x * load(scale + channel) + load(shift + channel);
    return at_most(at_least(x, splat(low)), splat(high));
  }
};

}  // namespace lazuli::kernels::LAZULI_ISA
