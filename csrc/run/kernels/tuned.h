#pragma once

#include <ATen/core/stack.h>

#include "graph/call.h"

/// Kernels of our own, for the float32 calls on which ATen's are far from the machine's limit.
namespace lazuli::run::tuned {

/// Replaces the arguments on the stack by the results, or leaves it alone and returns false if it
/// does not cover them. The arguments are valid: ATen's kernel has accepted their like.
using Kernel = bool (*)(torch::jit::Stack&);

/// Null if the op has none, or the call is too small to gain.
Kernel find(const Call& call);

bool mm(torch::jit::Stack& stack);
bool addmm(torch::jit::Stack& stack);
bool convolution(torch::jit::Stack& stack);
bool convolution_backward(torch::jit::Stack& stack);
bool max_pool2d_with_indices(torch::jit::Stack& stack);
bool native_batch_norm(torch::jit::Stack& stack);
bool native_batch_norm_backward(torch::jit::Stack& stack);

}  // namespace lazuli::run::tuned
