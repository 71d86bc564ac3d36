// Copies within the device. The change of dtype and layout is applied to every result anyway.

#include "lower/op.h"

namespace lazuli::lower {
namespace {

/// As on the CPU, a float reaches a narrow integer by wrapping around rather than saturating.
Tensor cast(const Tensor& x, DType dtype) {
  const bool wraps = is_float(x.dtype()) && is_integer(dtype) && byte_size(dtype) < 4;
  return wraps ? ir::convert(x, DType::kI64) : x;
}

LOWER(clone, kPointwise) { return op.tensor("self"); }
LOWER(copy, kFillsSelf | kPointwise) { return cast(op.tensor("src"), op.result_type().dtype); }

}  // namespace
}  // namespace lazuli::lower
