#include "lower/attention.h"

#include <atomic>
#include <bit>

#include "ir/contraction.h"
#include "ir/control.h"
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

Tensor with_rank_4(const Tensor& x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), 4 - x.rank(), 1);
  return reshape(x, shape);
}

/// Some consecutive queries, and what they have to do with all keys.
class Queries {
 public:
  /// `first` is a 0-dim int64.
  Queries(const Attention& call, Tensor first, int64_t count)
      : call_(call), first_(std::move(first)), count_(count) {}

  /// Their part of a tensor whose third dimension goes by query, unless it is broadcast.
  Tensor of(const Tensor& x) const {
    return x.size(2) == 1 ? x : dynamic_slice(x, starts(x), spliced(x.shape(), 2, {count_}));
  }
  /// `x` with that part replaced.
  Tensor put(const Tensor& x, const Tensor& part) const {
    return dynamic_update_slice(x, convert(part, x.dtype()), starts(x));
  }

  /// Scaled and masked, as (batch, query heads, queries, keys).
  Tensor scores() const {
    Tensor scores =
        by_query_head(per_head(by_key_head(of(call_.query), call_.key), 3, call_.key, 3));
    scores = scores * call_.scale;
    if (call_.mask) scores = scores + convert(of(with_rank_4(call_.mask)), scores.dtype());
    // Contracted into the subtraction of their maximum, large scores would exceed it.
    if (!call_.is_causal) return settled(scores);
    const Tensor visible = positions(builder(), call_.key.size(2)) <= query_positions();
    return select(visible, settled(scores), lowest(builder(), scores.dtype()));
  }

  /// `x` after the dropout that `draw_bernoulli_` gives for all scores together.
  Tensor dropped(const Tensor& x) const {
    if (!call_.chance) return x;
    const Shape heads{call_.query.size(0), call_.query.size(1), 1, 1};
    const Tensor head = reshape(positions(builder(), element_count(heads)), heads);
    const Tensor row = head * call_.query.size(2) + query_positions();
    const Tensor index = row * call_.key.size(2) + positions(builder(), call_.key.size(2));
    const Tensor kept = bernoulli(random_words(call_.seed, index), call_.chance);
    return x * convert(kept, x.dtype()) * convert(1 / call_.chance, x.dtype());
  }

  /// The products of `x`, which goes by query and key, with the keys' `rows`.
  Tensor mix(const Tensor& x, const Tensor& rows) const {
    return by_query_head(per_head(by_key_head(x, call_.key), 3, rows, 2));
  }
  Tensor by_query_head(const Tensor& x) const {
    return reshape(x, {x.size(0), call_.query.size(1), count_, x.size(3)});
  }

 private:
  Builder& builder() const { return first_.builder(); }
  Tensor query_positions() const { return unsqueeze(positions(builder(), count_) + first_, 1); }
  Tensors starts(const Tensor& x) const {
    Tensors starts(x.rank(), scalar(builder(), DType::kI64, 0));
    starts[2] = first_;
    return starts;
  }

  const Attention& call_;
  Tensor first_;
  int64_t count_;
};

/// Passes `state` through `step` for each block of queries. An export keeps the plain formula.
Tensors over_blocks(const Attention& call, Tensors state,
                    const std::function<Tensors(const Queries&, const Tensors&)>& step) {
  constexpr int64_t kScoresPerDevice = int64_t{1} << 25, kFewestQueries = 16;
  Builder& builder = call.query.builder();
  const int64_t queries = call.query.size(2);
  const int64_t per_query = call.query.size(0) * call.query.size(1) * call.key.size(2);
  const int64_t room = std::max(kScoresPerDevice * builder.partitions / per_query, kFewestQueries);
  int64_t done = 0;
  if (builder.platform && room < queries) {
    const auto size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(room)));
    state = repeat(queries / size, state, [&](const Tensor& i, const Tensors& so_far) {
      return step(Queries(call, i * size, size), so_far);
    });
    done = queries / size * size;
    ++metrics::counter("AttentionLoopsLowered");
  }
  if (done == queries) return state;
  return step(Queries(call, scalar(builder, DType::kI64, done), queries - done), state);
}

/// The weights are `unscaled / total`.
struct Softmax {
  explicit Softmax(const Tensor& scores) {
    const Tensor peak = max(scores, {3}, true);
    const Tensor is_blind = eq(peak, -kInfinity);
    shift = stored(select(is_blind, 0, peak));
    unscaled = stored(exp(scores - shift));
    total = stored(select(is_blind, 1, sum(unscaled, {3}, true)));
  }

  Tensor shift, unscaled, total;
};

Tensor zeros(Builder& builder, DType dtype, const Shape& shape) {
  return full(builder, {dtype, shape}, 0);
}

/// `output` and `log_sum_exp` may be absent.
Tensors gradients(const Attention& call, const Tensor& grad, const Tensor& output,
                  const Tensor& log_sum_exp, bool wants_mask) {
  const auto& key = call.key;
  Builder& builder = key.builder();
  const DType sums = math_type(key.dtype());
  Tensors start{full_like(call.query, 0), zeros(builder, sums, key.shape()),
                zeros(builder, sums, call.value.shape())};
  if (wants_mask) start.push_back(zeros(builder, sums, with_rank_4(call.mask).shape()));
  return over_blocks(call, start, [&](const Queries& block, const Tensors& so_far) {
    Tensor weights;
    if (log_sum_exp) {
      weights = stored(exp(block.scores() - unsqueeze(block.of(log_sum_exp), 3)));
    } else {
      const Softmax softmax(block.scores());
      weights = stored(softmax.unscaled / softmax.total);
    }
    const Tensor pull = wide(block.of(grad));
    const Tensor grad_weights =
        block.dropped(block.by_query_head(per_head(by_key_head(pull, key), 3, call.value, 3)));
    const Tensor baseline =
        stored(sum(output ? pull * wide(block.of(output)) : weights * grad_weights, {3}, true));
    const Tensor grad_masked = weights * (grad_weights - baseline);
    const Tensor grad_scores = stored(grad_masked * call.scale);
    const auto per_key = [&](const Tensor& x, const Tensor& rows) {
      const Tensor grouped = by_key_head(x, key);
      return per_head(grouped, 2, by_key_head(rows, key), 2);
    };
    Tensors next{block.put(so_far[0], block.mix(grad_scores, key)),
                 so_far[1] + per_key(grad_scores, block.of(call.query)),
                 so_far[2] + per_key(block.dropped(weights), pull)};
    if (!wants_mask) return next;
    Shape shared = all_dims(grad_masked);
    std::erase_if(shared, [&](int64_t dim) { return so_far[3].size(dim) > 1; });
    const Tensor share = sum(grad_masked, shared, true);
    next.push_back(so_far[3].size(2) == 1 ? so_far[3] + share : block.put(so_far[3], share));
    return next;
  });
}

/// cuDNN's attention, guarded against the rows that a mask hides altogether: it gives them NaN.
class GuardedCudnn {
 public:
  explicit GuardedCudnn(const Attention& call)
      : call_{.query = call.query,
              .key = call.key,
              .value = call.value,
              .scale = call.constant_scale.value_or(1),
              .is_causal = call.is_causal} {
    if (!call.mask) return;
    constexpr double kLow = -0x1p10, kAbsorbsScores = -0x1p24;
    Shape shape{1, 1, call.query.size(2), call.key.size(2)};
    if (call.mask.rank() == 4) std::copy_n(call.mask.shape().begin(), 2, shape.begin());
    const Tensor mask = wide(broadcast_to(call.mask, shape));
    const Tensor peak = max(mask, {3}, true);
    is_blind_ = eq(peak, -kInfinity);
    shift_ = select((peak <= kLow) & ~is_blind_, peak, 0);
    const DType dtype = call.mask.dtype();
    call_.bias =
        convert(maximum(mask - shift_, dtype == DType::kF16 ? -0x1.ffcp15 : -0x1p42), dtype);
    call_.query = select(shift_ <= kAbsorbsScores, 0, call.query);
  }

  Tensors forward() const {
    Tensors results = call_.forward();
    if (!shift_) return results;
    const Tensor sums = select(is_blind_, 0, unsqueeze(results[1], 3) + shift_);
    return {select(is_blind_, 0, results[0]), reshape(sums, results[1].shape())};
  }

  Tensors backward(const Tensor& grad, const Tensor& output, const Tensor& log_sum_exp) const {
    if (!shift_) return call_.backward(grad, output, log_sum_exp);
    return call_.backward(grad, output,
                          reshape(unsqueeze(log_sum_exp, 3) - shift_, log_sum_exp.shape()));
  }

 private:
  CudnnAttention call_;
  Tensor is_blind_;  ///< for each row of the mask: it is all minus infinity
  Tensor shift_;     ///< what was taken off each row that is all huge negative numbers
};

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
  if (by_cudnn) return GuardedCudnn(*this).forward();
  Builder& builder = query.builder();
  const Tensors start{zeros(builder, query.dtype(), spliced(query.shape(), 3, {value.size(3)})),
                      zeros(builder, math_type(query.dtype()), leading(query.shape(), 1))};
  return over_blocks(*this, start, [&](const Queries& block, const Tensors& so_far) {
    const auto [shift, unscaled, total] = Softmax(block.scores());
    return Tensors{block.put(so_far[0], block.mix(block.dropped(unscaled), value) / total),
                   block.put(so_far[1], reshape(shift + log(total), leading(total.shape(), 1)))};
  });
}

Tensors Attention::backward(bool by_cudnn, const Tensor& grad, const Tensor& output,
                            const Tensor& log_sum_exp) const {
  if (by_cudnn) return GuardedCudnn(*this).backward(grad, output, log_sum_exp);
  return gradients(*this, grad, output, log_sum_exp, /*wants_mask=*/false);
}

Tensors Attention::backward_afresh(const Tensor& grad, bool wants_mask) const {
  return gradients(*this, grad, {}, {}, wants_mask);
}

void trust_cudnn_attention_if(bool (*check)()) { cudnn_check = check; }

}  // namespace lazuli::lower
