// PyTorch chooses an attention kernel by device, and knows none for this one but the slow formula.

#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include <limits>

namespace lazuli::record {
namespace {

using at::Tensor;

/// ATen's general form refuses the other calls, or has a short cut for them.
bool is_ordinary(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& mask) {
  for (const Tensor* x : {&query, &key, &value}) {
    if (!x->is_xla() || x->dim() != 4 || x->numel() == 0 || x->dtype() != query.dtype())
      return false;
  }
  return key.size(2) == value.size(2) &&
         (!mask || mask->dtype() == at::kBool || mask->dtype() == at::kFloat ||
          mask->dtype() == query.dtype());
}

/// The CPU's two kernels differ in more than rounding: only the formula has a second derivative,
/// and a right gradient for a row that is masked by large numbers. So PyTorch itself is asked.
bool cpu_takes_flash(const Tensor& query, const Tensor& key, const Tensor& value,
                     std::optional<Tensor> mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool grouped) {
  // On other devices alone it minds how the mask lies.
  if (mask && mask->dim() > 0 && mask->stride(-1) != 1)
    mask = mask->clone(at::MemoryFormat::Contiguous);
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           grouped) ==
         static_cast<int64_t>(at::SDPBackend::flash_attention);
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& attn_mask, double dropout, bool is_causal,
                 std::optional<double> scale, bool grouped) {
  std::optional<Tensor> mask = attn_mask && attn_mask->defined() ? attn_mask : std::nullopt;
  if (!is_ordinary(query, key, value, mask) ||
      !cpu_takes_flash(query, key, value, mask, dropout, is_causal, scale, grouped)) {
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
