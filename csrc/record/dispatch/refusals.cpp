// Each way to make a kind of tensor that the device does not hold says so.

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <initializer_list>

namespace lazuli::record {
namespace {

struct Kind {
  const char* name;
  const char* replacement;
};

constexpr Kind kQuantized{"quantized", "dense tensors"};
constexpr Kind kNested{"strided nested",
                       "jagged ones, as from torch.nested.as_nested_tensor(x.unbind(), "
                       "device=\"xla\")"};

template <const Kind& kKind>
void refuse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "Device \"xla\" does not support ", kKind.name,
                              " tensors, which ", op.schema().name(), " needs. Use ",
                              kKind.replacement, ", or keep this work on the CPU.");
}

template <const Kind& kKind>
torch::CppFunction refusal() {
  return torch::CppFunction::makeFromBoxedFunction<refuse<kKind>>();
}

template <const Kind& kKind>
void refuse_all(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) library.impl(name, refusal<kKind>());
}

/// This op is dispatched by its tensors alone, whatever device it is asked for.
void nest_elsewhere(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const c10::IValue& device = arguments[*op.schema().argumentIndexWithName("device")];
  if (device.isDevice() && device.toDevice().is_xla()) refuse<kNested>(op, stack);
  op.redispatchBoxed(keys.remove(c10::DispatchKey::BackendSelect), stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, QuantizedXLA, m) { m.fallback(refusal<kQuantized>()); }
TORCH_LIBRARY_IMPL(_, NestedTensorXLA, m) { m.fallback(refusal<kNested>()); }

// A move to the device has a composite kernel, which would be preferred to those fallbacks.
TORCH_LIBRARY_IMPL(aten, QuantizedXLA, m) { m.impl("_to_copy", refusal<kQuantized>()); }
TORCH_LIBRARY_IMPL(aten, NestedTensorXLA, m) { m.impl("_to_copy", refusal<kNested>()); }

TORCH_LIBRARY_IMPL(aten, BackendSelect, m) {
  m.impl("_nested_tensor_from_tensor_list",
         torch::CppFunction::makeFromBoxedFunction<nest_elsewhere>());
}

// These take dense tensors, so the keys above never see them.
TORCH_LIBRARY_IMPL(aten, XLA, m) {
  refuse_all<kQuantized>(
      m, {"quantize_per_tensor", "quantize_per_tensor.tensor_qparams",
          "quantize_per_tensor.tensors", "quantize_per_tensor_dynamic", "quantize_per_channel",
          "_make_per_tensor_quantized_tensor", "_make_per_channel_quantized_tensor"});
  refuse_all<kNested>(m, {"_nested_tensor_from_tensor_list", "_nested_tensor_from_mask",
                          "_nested_from_padded", "_nested_view_from_buffer"});
}

}  // namespace lazuli::record
