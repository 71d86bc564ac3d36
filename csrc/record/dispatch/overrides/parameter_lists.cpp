// Ops that update lists of tensors, with an entry in each for every parameter. A recorded op writes
// a storage only once, but the gradients of `fully_shard` or of a bucket are views of one buffer.
// Such a call is recorded parameter by parameter.

#include <torch/library.h>

#include <algorithm>

#include "record/dispatch/recorder.h"

namespace lazuli::record {
namespace {

/// Whether the lists that are in use have one length, and two of their tensors one storage.
bool needs_splitting(c10::ArrayRef<c10::IValue> arguments, size_t length) {
  std::vector<const void*> storages;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensorList() || argument.toListRef().empty()) continue;
    if (argument.toListRef().size() != length) return false;
    for (const c10::IValue& entry : argument.toListRef()) {
      const at::Tensor& tensor = entry.toTensor();
      if (tensor.has_storage()) storages.push_back(tensor.storage().unsafeGetStorageImpl());
    }
  }
  std::ranges::sort(storages);
  return std::ranges::adjacent_find(storages) != storages.end();
}

void update_parameters(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const size_t length = arguments[0].toListRef().size();
  if (!needs_splitting(arguments, length)) return record(op, stack);
  for (size_t i = 0; i < length; ++i) {
    torch::jit::Stack one = arguments.vec();
    for (c10::IValue& argument : one) {
      if (argument.isTensorList() && !argument.toListRef().empty()) {
        argument = std::vector{argument.toListRef()[i].toTensor()};
      }
    }
    record(op, &one);
  }
  torch::jit::drop(*stack, arguments.size());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  for (const char* name :
       {"_fused_adam_", "_fused_adam_.tensor_lr", "_fused_adamw_", "_fused_adamw_.tensor_lr",
        "_fused_sgd_", "_fused_sgd_.tensor_lr", "_fused_adagrad_", "_fused_adagrad_.tensor_lr",
        "_amp_foreach_non_finite_check_and_unscale_"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&update_parameters>());
  }
}

}  // namespace lazuli::record
