// PyTorch chooses an attention kernel by device, and knows none for this one but the slow formula.

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include <limits>

namespace lazuli::record {
namespace {

using at::Tensor;

bool suits_flash(const Tensor& mask, const Tensor& query, const Tensor& key) {
  if (mask.requires_grad() || (mask.dim() != 2 && mask.dim() != 4) ||
      (mask.scalar_type() != at::kBool && mask.dtype() != query.dtype())) {
    return false;
  }
  const std::array scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  for (int64_t d = 1; d <= mask.dim(); ++d) {
    if (mask.size(-d) != 1 && mask.size(-d) != scores[4 - d]) return false;
  }
  return true;
}

bool suits_flash(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  for (const Tensor* x : {&query, &key, &value}) {
    if (!x->is_xla() || x->dim() != 4 || x->numel() == 0 || x->stride(3) != 1 ||
        !x->is_floating_point() || x->dtype() != query.dtype() || x->size(0) != query.size(0) ||
        x->size(3) != query.size(3)) {
      return false;
    }
  }
  return key.sizes() == value.sizes() &&
         (grouped ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1));
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& attn_mask, double dropout, bool is_causal,
                 std::optional<double> scale, bool grouped) {
  std::optional<Tensor> mask = attn_mask && attn_mask->defined() ? attn_mask : std::nullopt;
  if (mask && mask->dim() == 3) mask = mask->unsqueeze(0);
  if (dropout != 0 || !at::globalContext().userEnabledFlashSDP() ||
      !suits_flash(query, key, value, grouped) ||
      (mask && (is_causal || !suits_flash(*mask, query, key)))) {
    return at::native::scaled_dot_product_attention(query, key, value, attn_mask, dropout,
                                                    is_causal, scale, grouped);
  }
  if (mask && mask->scalar_type() == at::kBool) {
    mask = at::zeros_like(*mask, query.options())
               .masked_fill_(mask->logical_not(), -std::numeric_limits<double>::infinity());
  }
  return std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0,
                                                                     is_causal, mask, scale));
}

}  // namespace

// Above autograd, so that the derivative is that of the op chosen; and below, for inference mode.
TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { m.impl("scaled_dot_product_attention", &attention); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { m.impl("scaled_dot_product_attention", &attention); }

}  // namespace lazuli::record
