// `torch.autocast("xla")` casts exactly what `torch.autocast("cpu")` does, so answers are eager's.

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <set>
#include <span>
#include <string_view>

namespace lazuli::record {
namespace {

using Arguments = std::span<c10::IValue>;

/// Calls `visit` on each tensor argument, in a list or not, and puts the result in its place.
template <class Visit>
void map_tensors(Arguments arguments, const Visit& visit) {
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      argument = visit(argument.toTensor());
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> tensors = argument.toTensorVector();
      for (at::Tensor& tensor : tensors) tensor = visit(tensor);
      argument = tensors;
    }
  }
}

at::ScalarType low_precision(Arguments /*arguments*/) {
  return at::autocast::get_autocast_dtype(at::kXLA);
}

at::ScalarType float32(Arguments /*arguments*/) { return at::kFloat; }

at::ScalarType widest(Arguments arguments) {
  at::ScalarType dtype = low_precision(arguments);
  map_tensors(arguments, [&](const at::Tensor& tensor) {
    dtype = at::autocast::prioritize(dtype, tensor, at::kXLA);
    return tensor;
  });
  return dtype;
}

template <at::ScalarType (*policy)(Arguments)>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastXLA);
  const Arguments arguments = Arguments(*stack).last(op.schema().arguments().size());
  const at::ScalarType dtype = policy(arguments);
  map_tensors(arguments, [&](const at::Tensor& tensor) {
    return at::autocast::cached_cast(dtype, tensor, at::kXLA);
  });
  op.callBoxed(stack);
}

/// The dispatcher tells which ops the CPU casts, but not to what.
torch::CppFunction kernel_for(std::string_view name) {
  static const std::set<std::string_view> kWidest{"cat", "index_copy", "stack"};
  static const std::set<std::string_view> kLowPrecision{"_addmm_activation",
                                                        "_convolution",
                                                        "_native_multi_head_attention",
                                                        "addbmm",
                                                        "addmm",
                                                        "baddbmm",
                                                        "bmm",
                                                        "conv1d",
                                                        "conv2d",
                                                        "conv3d",
                                                        "conv_tbc",
                                                        "conv_transpose1d",
                                                        "conv_transpose2d",
                                                        "conv_transpose3d",
                                                        "linalg_vecdot",
                                                        "linear",
                                                        "matmul",
                                                        "mkldnn_rnn_layer",
                                                        "mm",
                                                        "prelu",
                                                        "scaled_dot_product_attention"};
  using Kernel = torch::CppFunction;
  if (kWidest.contains(name)) return Kernel::makeFromBoxedFunction<cast_and_call<widest>>();
  if (kLowPrecision.contains(name)) {
    return Kernel::makeFromBoxedFunction<cast_and_call<low_precision>>();
  }
  return Kernel::makeFromBoxedFunction<cast_and_call<float32>>();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutocastXLA, m) {
  constexpr std::string_view kNamespace = "aten::";
  const auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& op : dispatcher.getRegistrationsForDispatchKey(c10::DispatchKey::AutocastCPU)) {
    if (!op.name.starts_with(kNamespace)) continue;
    m.impl(c10::toString(op).c_str(), kernel_for(op.name.substr(kNamespace.size())));
  }
}

}  // namespace lazuli::record
