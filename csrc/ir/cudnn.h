#pragma once

#include "ir/builder.h"

/// cuDNN's fused attention, through the custom calls of XLA's CUDA plugin. They are no stable
/// interface, so `compile/cudnn_check.h` tries them before they are used.
namespace lazuli::ir {

/// The tensors are 16-bit floats of (batch, heads, length, features).
struct CudnnAttention {
  Tensor query, key, value;
  Tensor bias;  ///< none, or (batch or 1, heads or 1, queries, keys)
  double scale = 1;
  bool is_causal = false;

  /// The output, and each query's log-sum-exp in float32.
  Tensors forward() const;
  /// The gradients of the query, the key and the value.
  Tensors backward(const Tensor& grad, const Tensor& output, const Tensor& log_sum_exp) const;
};

}  // namespace lazuli::ir
