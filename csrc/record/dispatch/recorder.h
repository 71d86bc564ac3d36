#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace lazuli::record {

/// The one kernel of every op on the device. It checks the call as eager would, appends it to the
/// trace and returns tensors that stand for its results.
void record(const c10::OperatorHandle& op, torch::jit::Stack* stack);

/// Makes `record` the kernel of the ops that PyTorch would otherwise take apart, though they have a
/// lowering or a CPU kernel of their own. Call it once, when all other kernels are registered.
void claim_composite_ops();

}  // namespace lazuli::record
