#include "lower/attention.h"

#include <atomic>

#include "ir/contraction.h"
#include "ir/cudnn.h"
#include "lower/common_formulas.h"
#include "lower/lookup.h"
#include "support/metrics.h"

namespace lazuli::lower {
namespace {

using namespace ir;

std::atomic<bool (*)()> cudnn_check = nullptr;

Tensor wide(const Tensor& x) { return convert(x, math_type(x.dtype())); }

/// Contracts one dimension of each operand, separately for each batch and head.
Tensor per_head(const Tensor& a, int64_t a_dim, const Tensor& b, int64_t b_dim) {
  return dot_general(wide(a), wide(b), {{a_dim}, {b_dim}}, {{0, 1}, {0, 1}});
}

/// Query heads that share a key head are treated as one head with a longer sequence.
Tensor by_key_head(const Tensor& x, const Tensor& key) {
  return reshape(x, {x.size(0), key.size(1), x.size(1) / key.size(1) * x.size(2), x.size(3)});
}

/// The scaled and masked scores, as (batch, query heads, queries, keys).
Tensor scores_of(const Attention& call) {
  const Shape shape = spliced(call.query.shape(), 3, {call.key.size(2)});
  Tensor scores =
      reshape(per_head(by_key_head(call.query, call.key), 3, call.key, 3), shape) * call.scale;
  if (call.mask) scores = scores + convert(call.mask, scores.dtype());
  // Contracted into the subtraction of their maximum, large scores would exceed it.
  if (!call.is_causal) return settled(scores);
  Builder& builder = scores.builder();
  const Tensor visible = positions(builder, shape[3]) <= unsqueeze(positions(builder, shape[2]), 1);
  return select(visible, settled(scores), lowest(builder, scores.dtype()));
}

/// cuDNN gives NaN for a row of infinities, or of huge numbers that are no power of two.
Tensor bias_for_cudnn(const Attention& call) {
  Shape shape{1, 1, call.query.size(2), call.key.size(2)};
  if (call.mask.rank() == 4) std::copy_n(call.mask.shape().begin(), 2, shape.begin());
  const Tensor mask = broadcast_to(call.mask, shape);
  if (mask.dtype() == DType::kF16) return maximum(mask, -0x1.ffcp15);
  return select(eq(mask, -kInfinity), -0x1p42, select(mask <= -0x1p24, -0x1p41, mask));
}

CudnnAttention for_cudnn(const Attention& call) {
  return {.query = call.query,
          .key = call.key,
          .value = call.value,
          .bias = call.mask ? bias_for_cudnn(call) : Tensor(),
          .scale = call.constant_scale.value_or(1),
          .is_causal = call.is_causal};
}

Tensors forward_by_cudnn(const Attention& call) {
  Tensors results = for_cudnn(call).forward();
  if (!call.mask) return results;
  const Tensor is_blind = eq(max(call.mask, {call.mask.rank() - 1}, true), -kInfinity);
  return {select(is_blind, 0, results[0]),
          reshape(select(is_blind, 0, unsqueeze(results[1], 3)), results[1].shape())};
}

}  // namespace

bool Attention::suits_cudnn() const {
  constexpr int64_t kWidestHead = 128, kFewestQueries = 16;
  const Builder& builder = query.builder();
  const bool takes_mask = !mask || (mask.dtype() == query.dtype() && !is_causal &&
                                    query.size(2) % 2 == 0 && key.size(2) % 2 == 0);
  if (builder.platform != Platform::kCuda || builder.is_partitioned() ||
      math_type(query.dtype()) == query.dtype() || query.size(3) % 8 != 0 ||
      query.size(3) > kWidestHead || std::min(query.size(2), key.size(2)) < kFewestQueries ||
      !takes_mask || !(constant_scale > 0)) {
    return false;
  }
  static const bool is_trusted = cudnn_check != nullptr && cudnn_check.load()();
  if (is_trusted) ++metrics::counter("CudnnAttentionLowered");
  return is_trusted;
}

Tensors Attention::forward(bool by_cudnn) const {
  if (by_cudnn) return forward_by_cudnn(*this);
  const Tensor scores = scores_of(*this);
  const Tensor peak = max(scores, {3}, true);
  const Tensor is_blind = eq(peak, -kInfinity);
  const Tensor shift = stored(select(is_blind, 0, peak));
  const Tensor weights = stored(exp(scores - shift));
  const Tensor total = stored(select(is_blind, 1, sum(weights, {3}, true)));
  const Tensor mixed = per_head(by_key_head(weights, key), 3, value, 2);
  return {reshape(mixed, query.shape()) / total,
          reshape(shift + log(total), leading(query.shape(), 1))};
}

Tensors Attention::backward(bool by_cudnn, const Tensor& grad, const Tensor& output,
                            const Tensor& log_sum_exp) const {
  if (by_cudnn) return for_cudnn(*this).backward(grad, output, log_sum_exp);
  const Tensor weights =
      stored(by_key_head(exp(scores_of(*this) - unsqueeze(log_sum_exp, 3)), key));
  const Tensor pull = by_key_head(wide(grad), key);
  const Tensor baseline = stored(sum(pull * by_key_head(wide(output), key), {3}, true));
  const Tensor grad_scores = stored(weights * (per_head(pull, 3, value, 3) - baseline) * scale);
  return {reshape(per_head(grad_scores, 3, key, 2), query.shape()),
          per_head(grad_scores, 2, by_key_head(query, key), 2), per_head(weights, 2, pull, 2)};
}

void trust_cudnn_attention_if(bool (*check)()) { cudnn_check = check; }

}  // namespace lazuli::lower
