#include "record/dispatch/narrowing.h"

#include <c10/util/ScopeExit.h>

#include <atomic>

#include "run/host/aten_call.h"

namespace lazuli::record {
namespace {

std::atomic<at::ScalarType> float32_as = at::kFloat;
std::atomic<at::ScalarType> float64_as = at::kDouble;

at::ScalarType held_as(at::ScalarType dtype) {
  if (dtype == at::kFloat) return float32_as;
  return dtype == at::kDouble ? float64_as.load() : dtype;
}

/// `fill_` may write to an expansion, and `copy_` may not.
at::Tensor without_expansion(at::Tensor tensor) {
  for (int64_t d = tensor.dim(); d-- > 0;) {
    if (tensor.stride(d) == 0) tensor = tensor.select(d, 0);
  }
  return tensor;
}

}  // namespace

void set_narrowing(at::ScalarType for_float32, at::ScalarType for_float64) {
  float32_as = for_float32;
  float64_as = for_float64;
}

void narrow(const at::Tensor& tensor) {
  static thread_local bool is_rounding = false;
  const at::ScalarType dtype = held_as(tensor.scalar_type());
  if (dtype == tensor.scalar_type() || is_rounding || tensor.numel() == 0) return;
  is_rounding = true;
  const auto done = c10::make_scope_exit([] { is_rounding = false; });
  const run::PlainCpu below_autograd;
  const at::Tensor elements = without_expansion(tensor);
  elements.copy_(elements.to(dtype));
}

}  // namespace lazuli::record
