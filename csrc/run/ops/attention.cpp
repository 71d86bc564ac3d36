#include "run/ops/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_safe_softmax.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

namespace lazuli::run::attention {
namespace {

using at::Tensor;

/// The plain formula, in float32 at least, with a key and a value for each head of the query.
struct Formula {
  Formula(const Tensor& given_query, const Tensor& given_key, const Tensor& given_value,
          const std::optional<Tensor>& mask, bool is_causal, std::optional<double> given_scale,
          double chance, const std::optional<at::Scalar>& seed)
      : query(given_query.to(at::toOpMathType(given_query.scalar_type()))),
        key(for_each_head(given_key)),
        value(for_each_head(given_value)),
        scale(given_scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))))) {
    Tensor scores = query.matmul(key.mT()) * scale;
    if (mask) scores = scores + *mask;
    if (is_causal) {
      const Tensor hidden = scores.new_ones({query.size(2), key.size(2)}, at::kBool).triu(1);
      scores = scores.masked_fill(hidden, -std::numeric_limits<double>::infinity());
    }
    weights = at::_safe_softmax(scores, -1);
    if (!seed) return;
    static const auto draw = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow("lazuli::draw_bernoulli_", "")
                                 .typed<Tensor&(Tensor&, const at::Scalar&, double)>();
    Tensor kept = weights.new_empty(weights.sizes(), at::kBool);
    dropout = draw.call(kept, *seed, chance).to(weights.scalar_type()) * (1 / chance);
  }

  Tensor for_each_head(const Tensor& x) const {
    const int64_t copies = query.size(1) / x.size(1);
    return x.to(query.scalar_type()).unsqueeze(2).expand({-1, -1, copies, -1, -1}).flatten(1, 2);
  }
  Tensor dropped(const Tensor& x) const { return dropout.defined() ? x * dropout : x; }

  Tensor query, key, value;
  double scale;
  Tensor weights, dropout;
};

Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
               const std::optional<Tensor>& mask, bool is_causal, std::optional<double> scale,
               double chance, const std::optional<at::Scalar>& seed) {
  const Formula formula(query, key, value, mask, is_causal, scale, chance, seed);
  return formula.dropped(formula.weights).matmul(formula.value).to(query.scalar_type());
}

}  // namespace

std::vector<Tensor> backward(const Tensor& grad, const Tensor& query, const Tensor& key,
                             const Tensor& value, const std::optional<Tensor>& mask, bool is_causal,
                             std::optional<double> scale, double chance,
                             const std::optional<at::Scalar>& seed, bool wants_mask) {
  const Formula formula(query, key, value, mask, is_causal, scale, chance, seed);
  const Tensor& weights = formula.weights;
  const Tensor pull = grad.to(weights.scalar_type());
  const Tensor grad_weights = formula.dropped(pull.matmul(formula.value.mT()));
  const Tensor grad_masked = weights * (grad_weights - (weights * grad_weights).sum(-1, true));
  const Tensor grad_scores = grad_masked * formula.scale;
  const auto by_key_head = [&](const Tensor& x) {
    const bool is_grouped = key.size(1) != query.size(1);
    return (is_grouped ? x.unflatten(1, {key.size(1), -1}).sum(2) : x).to(key.scalar_type());
  };
  // The key's gradient lies transposed, as autograd leaves it.
  std::vector<Tensor> grads{grad_scores.matmul(formula.key).to(query.scalar_type()),
                            by_key_head(formula.query.mT().matmul(grad_scores).mT()),
                            by_key_head(formula.dropped(weights).mT().matmul(pull))};
  if (wants_mask && mask)
    grads.push_back(at::sum_to(grad_masked, mask->sizes()).to(mask->scalar_type()));
  return grads;
}

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  const std::string arguments =
      "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool is_causal, float? scale, "
      "float chance, Scalar? seed";
  m.def(("attention(" + arguments + ") -> Tensor").c_str(),
        torch::dispatch(c10::DispatchKey::CPU, &forward));
  m.def(("attention_backward(Tensor grad_out, " + arguments + ", bool wants_mask) -> Tensor[]")
            .c_str(),
        torch::dispatch(c10::DispatchKey::CPU, &backward));
}

}  // namespace lazuli::run::attention
