#pragma once

#include "ir/elementwise.h"

namespace lazuli::lower {

/// The parameter of Keys' kernel in PyTorch's bicubic interpolation, and in its antialiased form.
constexpr double kCubicSharpness = -0.75;
constexpr double kAntialiasedCubicSharpness = -0.5;

/// Keys' cubic kernel: the weight of a sample at this distance, which is not negative.
inline ir::Tensor cubic_weight(const ir::Tensor& distance, double a) {
  const ir::Tensor near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const ir::Tensor far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return select(distance <= 1, near, select(distance >= 2, 0, far));
}

/// Its derivative, for distances up to two.
inline ir::Tensor cubic_slope(const ir::Tensor& distance, double a) {
  return select(distance <= 1, (3 * (a + 2) * distance - 2 * (a + 3)) * distance,
                (3 * a * distance - 10 * a) * distance + 8 * a);
}

}  // namespace lazuli::lower
