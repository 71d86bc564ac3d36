#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <span>
#include <vector>

#include "graph/call.h"

/// Runs recorded calls with ATen's CPU kernels.
namespace lazuli::run {

/// Within it, ops reach their CPU kernel past autograd, autocast and Python's dispatch modes.
struct PlainCpu {
  PlainCpu();
  c10::impl::ForceDispatchKeyGuard guard;
};

/// Within it, this thread's C++ warnings are dropped.
class Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

Layout layout_of(const at::TensorBase& tensor);
/// A CPU tensor over `memory`.
at::Tensor host_tensor(c10::Storage memory, const Layout& layout, int64_t offset = 0);

/// Calls the op on these operands and numbers, and gives what it returns.
torch::jit::Stack invoke(const Call& call, std::span<const at::Tensor> operands,
                         const int64_t* numbers);
/// The tensors among `returns`, with lists flattened.
std::vector<at::Tensor> flatten(torch::jit::Stack returns);

/// Memory that holds `result` in this dense layout and that nothing else refers to. It is the
/// result's own, unless that is shared or lies differently.
c10::Storage adopt(const at::Tensor& result, const Layout& layout);
c10::Storage copy_of(const c10::Storage& memory, int64_t bytes);

}  // namespace lazuli::run
