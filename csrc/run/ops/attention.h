#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

/// Attention as one op, for the calls that the CPU's fused kernel refuses: with dropout, with
/// values of another width, or with a mask that is learned. A lowering then need store no scores.
namespace lazuli::run::attention {

/// With a `seed`, each weight is kept with the probability `chance`.
using Forward = at::Tensor(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const std::optional<at::Tensor>& mask, bool is_causal,
                           std::optional<double> scale, double chance,
                           const std::optional<at::Scalar>& seed);

/// The gradients of the query, the key, the value and, if it is wanted, the mask.
using Backward = std::vector<at::Tensor>(const at::Tensor& grad, const at::Tensor& query,
                                         const at::Tensor& key, const at::Tensor& value,
                                         const std::optional<at::Tensor>& mask, bool is_causal,
                                         std::optional<double> scale, double chance,
                                         const std::optional<at::Scalar>& seed, bool wants_mask);

/// The kernel of `lazuli::attention_backward`. It is made of ops that autograd can differentiate.
Backward backward;

}  // namespace lazuli::run::attention
