// Composite ops that take another path on this device than on the CPU, put back on the CPU's.

#include <ATen/ops/addmm.h>
#include <ATen/ops/group_norm_native.h>
#include <ATen/ops/linear_native.h>
#include <torch/library.h>

#include "record/dispatch/recorder.h"

namespace lazuli::record {
namespace {

using at::Tensor;

Tensor group_norm(const Tensor& input, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool cudnn) {
  return at::native::group_norm(input, groups, weight, bias, eps, cudnn)
      .contiguous(input.suggest_memory_format());
}

/// The bias goes into the product, which saves a pass and, in 16 bits, a rounding.
Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (input.dim() < 3 || weight.dim() != 2 || !bias || !bias->defined() || bias->dim() != 1 ||
      !input.is_contiguous()) {
    return at::native::linear(input, weight, bias);
  }
  std::vector<c10::SymInt> sizes = input.sym_sizes().vec();
  sizes.back() = weight.sym_size(0);
  return at::addmm(*bias, input.flatten(0, -2), weight.t()).view_symint(sizes);
}

/// `torch.jit.trace` looks through `convolution`, and expects to find `_convolution` inside it.
void convolution(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) return record(op, stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

/// Its last four arguments steer only cuDNN.
void convolution_with_flags(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  static const auto plain = c10::Dispatcher::singleton().findSchemaOrThrow("aten::convolution", "");
  torch::jit::drop(*stack, 4);
  record(plain, stack);
}

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("convolution", torch::CppFunction::makeFromBoxedFunction<&convolution>());
  m.impl("_convolution", torch::CppFunction::makeFromBoxedFunction<&convolution_with_flags>());
}

void register_all(torch::Library& library) {
  library.impl("group_norm", &group_norm);
  library.impl("linear", &linear);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { register_all(m); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { register_all(m); }

}  // namespace lazuli::record
