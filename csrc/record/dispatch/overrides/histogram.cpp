// The CPU has no `histc` of integers. CUDA has, and libraries take any other device for CUDA.

#include <torch/library.h>

#include "record/dispatch/recorder.h"

namespace lazuli::record {
namespace {

void histc(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::IValue& input = torch::jit::peek(*stack, 0, op.schema().arguments().size());
  const at::ScalarType dtype = input.toTensor().scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/false)) return record(op, stack);
  input = input.toTensor().to(at::kDouble);
  record(op, stack);
  stack->back() = stack->back().toTensor().to(dtype);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("histc", torch::CppFunction::makeFromBoxedFunction<&histc>());
}

}  // namespace lazuli::record
