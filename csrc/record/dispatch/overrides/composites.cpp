// Composite ops that take another path on this device than on the CPU, put back on the CPU's.

#include <ATen/ops/addmm.h>
#include <ATen/ops/group_norm_native.h>
#include <ATen/ops/linear_native.h>
#include <torch/library.h>

#include <ATen/ops/max_pool1d_native.h>
#include <ATen/record_function.h>
#include <algorithm>
#include "record/base/storage.h"
#include "record/dispatch/overrides/transforms.h"
#include "record/dispatch/recorder.h"

namespace lazuli::record {
namespace {

using at::Tensor;

Tensor group_norm(const Tensor& input, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, bool cudnn) {
  return at::native::group_norm(input, groups, weight, bias, eps, cudnn)
      .contiguous(input.suggest_memory_format());
}

/// Without a gradient, the CPU has a kernel of its own, whose result is contiguous.
Tensor max_pool1d(const Tensor& self, at::IntArrayRef window, at::IntArrayRef stride,
                  at::IntArrayRef padding, at::IntArrayRef dilation, bool rounds_up) {
  const Tensor result = at::native::max_pool1d(self, window, stride, padding, dilation, rounds_up);
  return result.requires_grad() || is_transformed(self) ? result : result.contiguous();
}

/// Whether no layer of the dispatcher has anything to do for an op on these, but the recorder.
bool only_records(std::initializer_list<const Tensor*> tensors) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kIdle(
      {XLA, AutogradXLA, AutocastXLA, ADInplaceOrView, BackendSelect});
  const auto is_plain = [&](const Tensor* tensor) {
    return tensor == nullptr || (tensor->is_xla() && (tensor->key_set() | kIdle) == kIdle &&
                                 !tensor->_fw_grad(/*level=*/0).defined());
  };
  return !c10::GradMode::is_enabled() &&
         !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION) &&
         (c10::impl::tls_local_dispatch_key_set().included_ | kIdle) == kIdle &&
         std::ranges::all_of(tensors, is_plain);
}

/// A view that autograd knows nothing of. It still tells the step detector of a parameter.
Tensor matrix_over(const Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(base.storage()), kDeviceKeys,
                                                       base.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, base.storage_offset());
  if (base.requires_grad()) view.set_requires_grad(true);
  return view;
}

/// What `linear` comes to, without the three views that take most of its time on the host.
Tensor record_linear(const Tensor& input, const Tensor& weight, const Tensor* bias) {
  static const auto mm = c10::Dispatcher::singleton().findSchemaOrThrow("aten::mm", "");
  static const auto addmm = c10::Dispatcher::singleton().findSchemaOrThrow("aten::addmm", "");
  const int64_t depth = input.size(-1);
  Tensor rows =
      input.dim() == 2 ? input : matrix_over(input, {input.numel() / depth, depth}, {depth, 1});
  Tensor columns =
      matrix_over(weight, {weight.size(1), weight.size(0)}, {weight.stride(1), weight.stride(0)});
  torch::jit::Stack stack;
  stack.reserve(5);
  bias == nullptr ? torch::jit::push(stack, std::move(rows), std::move(columns))
                  : torch::jit::push(stack, *bias, std::move(rows), std::move(columns), 1, 1);
  record(bias == nullptr ? mm : addmm, &stack);
  Tensor result = std::move(stack.back()).toTensor();
  c10::DimVector sizes(input.sizes());
  sizes.back() = weight.size(0);
  result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return result;
}

/// The bias goes into the product, which saves a pass and, in 16 bits, a rounding.
Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  const Tensor* addend = bias && bias->defined() ? &*bias : nullptr;
  const bool is_one_product = input.dim() >= 1 && weight.dim() == 2 &&
                              input.layout() == at::kStrided && input.is_contiguous() &&
                              (addend == nullptr || addend->dim() == 1);
  if (is_one_product && only_records({&input, &weight, addend}) && input.numel() > 0)
    return record_linear(input, weight, addend);
  if (!is_one_product || input.dim() == 2 || addend == nullptr)
    return at::native::linear(input, weight, bias);
  std::vector<c10::SymInt> sizes = input.sym_sizes().vec();
  sizes.back() = weight.sym_size(0);
  const Tensor rows = input.dim() == 1 ? input.unsqueeze(0) : input.flatten(0, -2);
  return at::addmm(*bias, rows, weight.t()).view_symint(sizes);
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
  library.impl("max_pool1d", &max_pool1d);
  library.impl("linear", &linear);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { register_all(m); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { register_all(m); }

}  // namespace lazuli::record
