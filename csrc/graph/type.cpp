#include "graph/type.h"

#include <algorithm>
#include <cmath>

namespace lazuli {

double rounded(double x, DType t) {
  if (t == DType::kF64) return x;
  x = static_cast<float>(x);
  if (t == DType::kF32 || x == 0 || !std::isfinite(x)) return x;
  const int fraction_bits = t == DType::kF16 ? 10 : 7;
  const int largest_exponent = t == DType::kF16 ? 15 : 127;
  const double unit = std::exp2(std::max(std::ilogb(x), 1 - largest_exponent) - fraction_bits);
  x = std::nearbyint(x / unit) * unit;
  return std::abs(x) < std::exp2(largest_exponent + 1) ? x : x * INFINITY;
}

int64_t wrapped(int64_t x, DType t) {
  const int64_t spare = 64 - 8 * byte_size(t);
  const uint64_t bits = static_cast<uint64_t>(x) << spare;
  return is_signed_integer(t) ? static_cast<int64_t>(bits) >> spare
                              : static_cast<int64_t>(bits >> spare);
}

}  // namespace lazuli
