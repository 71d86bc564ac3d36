// Scaled dot-product attention, on tensors of (batch, heads, length, features).

#include <cmath>

#include "hlo/contraction.h"
#include "lower/ops/lookup.h"

namespace lazuli::lower {
namespace {

using namespace hlo;

/// Contracts one dimension of each operand, separately for each batch and head.
Tensor per_head(const Tensor& a, int64_t a_dim, const Tensor& b, int64_t b_dim) {
  return dot_general(a, b, {{a_dim}, {b_dim}}, {{0, 1}, {0, 1}});
}

/// Query heads that share a key head are treated as one head with a longer sequence.
Tensor by_key_head(const Tensor& x, const Tensor& key) {
  return reshape(x, {x.size(0), key.size(1), x.size(1) / key.size(1) * x.size(2), x.size(3)});
}

Tensor scale_of(Op& op, const Tensor& query) {
  if (op.has("scale")) return op.tensor("scale", query.dtype());
  return scalar(op.builder(), query.dtype(), 1 / std::sqrt(static_cast<double>(query.size(3))));
}

/// The scaled and masked scores, as (batch, query heads, queries, keys).
Tensor scores_of(Op& op, const Tensor& query, const Tensor& key) {
  if (query.numel() == 0 || key.numel() == 0) throw Unsupported("attention over nothing");
  const Shape shape = spliced(query.shape(), 3, {key.size(2)});
  Tensor scores =
      reshape(per_head(by_key_head(query, key), 3, key, 3), shape) * scale_of(op, query);
  if (op.has("attn_mask")) scores = scores + op.tensor("attn_mask", scores.dtype());
  if (!op.flag("is_causal")) return scores;
  const Tensor visible =
      positions(op.builder(), shape[3]) <= unsqueeze(positions(op.builder(), shape[2]), 1);
  return select(visible, scores, lowest(op.builder(), scores.dtype()));
}

LOWER(_scaled_dot_product_flash_attention_for_cpu, kLibrary) {
  const Tensor query = op.operand("query");
  const Tensor key = op.operand("key");
  const Tensor scores = scores_of(op, query, key);
  // A query that sees no key gets an output of zero, and a log-sum-exp of zero.
  const Tensor peak = max(scores, {3}, true);
  const Tensor is_blind = eq(peak, lowest(op.builder(), peak.dtype()));
  const Tensor shift = barrier(select(is_blind, 0, peak));
  const Tensor weights = barrier(exp(scores - shift));
  const Tensor total = barrier(select(is_blind, 1, sum(weights, {3}, true)));
  const Tensor mixed = per_head(by_key_head(weights, key), 3, op.operand("value"), 2);
  return {reshape(mixed, op.result_type().shape) / total, shift + log(total)};
}

LOWER(_scaled_dot_product_flash_attention_for_cpu_backward, kLibrary) {
  const Tensor query = op.operand("query");
  const Tensor key = op.operand("key");
  const Tensor scores = scores_of(op, query, key);
  const Tensor weights =
      barrier(by_key_head(exp(scores - unsqueeze(op.operand("logsumexp"), 3)), key));
  const Tensor grad = by_key_head(op.operand("grad_out"), key);
  const Tensor baseline = barrier(sum(grad * by_key_head(op.operand("out"), key), {3}, true));
  const Tensor grad_weights = per_head(grad, 3, op.operand("value"), 3);
  const Tensor grad_scores = barrier(weights * (grad_weights - baseline) * scale_of(op, query));
  return {per_head(grad_scores, 3, key, 2), per_head(grad_scores, 2, by_key_head(query, key), 2),
          per_head(weights, 2, grad, 2)};
}

}  // namespace
}  // namespace lazuli::lower
