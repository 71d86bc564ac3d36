#pragma once

#include <optional>

#include "ir/builder.h"

namespace lazuli::lower {

/// Scaled dot-product attention, on tensors of (batch, heads, length, features) in their own dtype.
/// A query that sees no key gets an output of zero, and a log-sum-exp of zero.
///
/// It stores no scores: it is cuDNN's, or else takes the queries a block at a time.
struct Attention {
  ir::Tensor query, key, value;
  ir::Tensor mask;  ///< none, or what is added to the scores
  ir::Tensor scale;
  std::optional<double> constant_scale;  ///< the same, if it may be compiled in
  bool is_causal = false;
  /// For dropout: the chance that a weight is kept, and the key of the draw. None without.
  ir::Tensor chance, seed;

  /// Whether cuDNN takes the call, and has passed its check.
  bool suits_cudnn() const;
  /// The output and the log-sum-exp.
  ir::Tensors forward(bool by_cudnn) const;
  /// The gradients of the query, the key and the value.
  ir::Tensors backward(bool by_cudnn, const ir::Tensor& grad, const ir::Tensor& output,
                       const ir::Tensor& log_sum_exp) const;
  /// The same with nothing saved, and with the mask's gradient if that is wanted.
  ir::Tensors backward_afresh(const ir::Tensor& grad, bool wants_mask) const;
};

/// No attention suits cuDNN unless `check` passes. It is called once, when one first could.
void trust_cudnn_attention_if(bool (*check)());

}  // namespace lazuli::lower
