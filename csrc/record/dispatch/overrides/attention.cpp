// PyTorch chooses an attention kernel by device, and knows none for this one but the slow formula.

#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>
#include <torch/version.h>

#include <algorithm>
#include <array>
#include <limits>

#include "record/base/generator.h"
#include "record/base/modes.h"
#include "record/dispatch/overrides/transforms.h"
#include "run/ops/attention.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

using at::Tensor;

/// Whether the CPU's flash kernel also gets tensors that have no batch, and no longer a mask with
/// `is_causal`.
constexpr bool kSinceTorch214 = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;

/// ATen's general form refuses the other calls, or has a short cut for them.
bool is_ordinary(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& mask) {
  for (const Tensor* x : {&query, &key, &value}) {
    if (!x->is_xla() || x->dim() != 4 || x->sym_numel() == 0 || x->dtype() != query.dtype())
      return false;
  }
  return key.sym_size(2) == value.sym_size(2) &&
         (!mask || mask->dtype() == at::kBool || mask->dtype() == at::kFloat ||
          mask->dtype() == query.dtype());
}

/// The CPU's two kernels differ in more than rounding: only the formula has a second derivative,
/// and a right gradient for a row that is masked by large numbers. So PyTorch itself is asked.
bool cpu_takes_flash(const Tensor& query, const Tensor& key, const Tensor& value,
                     std::optional<Tensor> mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool grouped) {
  // On other devices alone it minds how the mask lies.
  if (mask && mask->dim() > 0 && mask->sym_stride(-1) != 1)
    mask = mask->clone(at::MemoryFormat::Contiguous);
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           grouped) ==
         static_cast<int64_t>(at::SDPBackend::flash_attention);
}

/// On an accelerator the formula would keep each layer's scores until the backward pass. The calls
/// that are left to it are those that it refuses, or broadcasts in unusual ways.
bool takes_our_op(const Tensor& query, const Tensor& key, const Tensor& value,
                  const std::optional<Tensor>& mask, double dropout, bool is_causal, bool grouped) {
  if (std::ranges::any_of(std::array{query, key, value}, is_transformed)) return false;
  const bool heads_fit = grouped ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1);
  const std::array scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  const bool mask_fits = !mask || (!is_causal && mask->is_xla() && !is_transformed(*mask) &&
                                   at::is_expandable_to(mask->sizes(), scores));
  return settings().device_memory && !modes::is_apart() &&
         at::globalContext().userEnabledFlashSDP() && at::globalContext().userEnabledMathSDP() &&
         query.is_floating_point() && dropout >= 0 && dropout < 1 && heads_fit && mask_fits &&
         key.sizes().slice(0, 3) == value.sizes().slice(0, 3) && query.size(0) == key.size(0) &&
         query.size(3) == key.size(3);
}

struct WholeAttention : torch::autograd::Function<WholeAttention> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  template <class Signature>
  static auto op(const char* name) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
  }

  static Tensor forward(Context* context, const Tensor& query, const Tensor& key,
                        const Tensor& value, const std::optional<Tensor>& mask, bool is_causal,
                        std::optional<double> scale, double chance,
                        const std::optional<at::Scalar>& seed) {
    static const auto whole = op<run::attention::Forward>("lazuli::attention");
    context->save_for_backward({query, key, value, mask.value_or(Tensor())});
    context->saved_data = {
        {"is_causal", is_causal}, {"scale", scale}, {"chance", chance}, {"seed", seed}};
    const at::AutoDispatchBelowADInplaceOrView untracked;
    return whole.call(query, key, value, mask, is_causal, scale, chance, seed);
  }

  static Tensors backward(Context* context, const Tensors& grads) {
    static const auto whole = op<run::attention::Backward>("lazuli::attention_backward");
    const Tensors saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const bool has_mask = saved[3].defined();
    const auto with_arguments = [&](const auto& function) {
      Tensors results = function(
          grads[0], saved[0], saved[1], saved[2], has_mask ? std::optional(saved[3]) : std::nullopt,
          data["is_causal"].toBool(), data["scale"].toOptional<double>(), data["chance"].toDouble(),
          data["seed"].toOptional<at::Scalar>(), has_mask && context->needs_input_grad(3));
      results.resize(8);
      return results;
    };
    if (c10::GradMode::is_enabled() || is_transformed(grads[0]))
      return with_arguments(run::attention::backward);
    const at::AutoDispatchBelowADInplaceOrView untracked;
    return with_arguments([](const auto&... arguments) { return whole.call(arguments...); });
  }
};

Tensor choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const std::optional<Tensor>& attn_mask, double dropout, bool is_causal,
                        std::optional<double> scale, bool grouped) {
  std::optional<Tensor> mask = attn_mask && attn_mask->defined() ? attn_mask : std::nullopt;
  if (kSinceTorch214 && query.dim() == 3 && key.dim() == 3 && value.dim() == 3 &&
      (!mask || mask->dim() <= 4)) {
    while (mask && mask->dim() < 4) mask = mask->unsqueeze(0);
    return choose_attention(query.unsqueeze(0), key.unsqueeze(0), value.unsqueeze(0), mask, dropout,
                            is_causal, scale, grouped)
        .squeeze(0);
  }
  const bool is_plain =
      is_ordinary(query, key, value, mask) && !(kSinceTorch214 && mask && is_causal);
  const bool is_flash =
      is_plain && cpu_takes_flash(query, key, value, mask, dropout, is_causal, scale, grouped);
  if (!is_flash &&
      !(is_plain && takes_our_op(query, key, value, mask, dropout, is_causal, grouped))) {
    return at::native::scaled_dot_product_attention(query, key, value, attn_mask, dropout,
                                                    is_causal, scale, grouped);
  }
  if (mask && mask->scalar_type() == at::kBool) {
    mask = at::zeros_like(*mask, query.options())
               .masked_fill_(mask->logical_not(), -std::numeric_limits<double>::infinity());
  }
  if (is_flash) {
    return std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0,
                                                                       is_causal, mask, scale));
  }
  std::optional<at::Scalar> seed;
  if (dropout > 0) seed = next_key({}, query.get_device());
  return WholeAttention::apply(query, key, value, mask, is_causal, scale, 1 - dropout, seed);
}

}  // namespace

// Above autograd, so that the derivative is that of the op chosen; and below, for inference mode.
TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) {
  m.impl("scaled_dot_product_attention", &choose_attention);
}
TORCH_LIBRARY_IMPL(aten, XLA, m) { m.impl("scaled_dot_product_attention", &choose_attention); }

}  // namespace lazuli::record
