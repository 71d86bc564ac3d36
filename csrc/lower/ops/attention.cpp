#include "lower/attention.h"

#include <cmath>

#include "graph/machine.h"
#include "ir/elementwise.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

double attention_cost(const Call& call) {
  const double products = call.has_tensor("grad_out") ? 5 : 2;
  return products *
         static_cast<double>(call.operand("query").numel() * call.operand("key").size(-2));
}

/// Grouped heads share keys, so one count must divide the other.
Shape head_counts(const Call& call) {
  Shape heads;
  for (const Layout& layout : call.operands) {
    if (layout.rank() == 4) heads.push_back(layout.sizes[1]);
  }
  return heads;
}

Attention read_attention(Op& op) {
  Attention call{.query = op.tensor("query"),
                 .key = op.tensor("key"),
                 .value = op.tensor("value"),
                 .mask = op.has("attn_mask") ? op.tensor("attn_mask") : Tensor(),
                 .is_causal = op.flag("is_causal")};
  if (call.query.numel() == 0 || call.key.numel() == 0) throw Unsupported("attention over nothing");
  const DType dtype = math_type(call.query.dtype());
  if (op.has("scale")) {
    call.scale = op.tensor("scale", dtype);
    if (op.builder().platform == Platform::kCuda) call.constant_scale = op.known("scale");
  } else {
    call.constant_scale = 1 / std::sqrt(static_cast<double>(call.query.size(3)));
    call.scale = ir::scalar(op.builder(), dtype, *call.constant_scale);
  }
  if (op.has("seed")) {
    call.chance = op.tensor("chance", DType::kF64);
    call.seed = op.tensor("seed", DType::kU64);
  }
  return call;
}

bool goes_to_cudnn(const Op& op, const Attention& call) {
  return !op.machine().disabled.contains("cudnn") && call.suits_cudnn();
}

// These two are `run/ops/attention.cpp`'s, for the calls that the CPU's fused kernel refuses.

LOWER(attention, kLibrary | kMiniature, .multiply_adds = attention_cost,
      .sizes_in_ratio = head_counts) {
  return read_attention(op).forward(/*by_cudnn=*/false)[0];
}

LOWER(attention_backward, kLibrary | kMiniature, .multiply_adds = attention_cost,
      .sizes_in_ratio = head_counts) {
  const Attention call = read_attention(op);
  return call.backward_afresh(op.tensor("grad_out"), op.flag("wants_mask"));
}

LOWER(_scaled_dot_product_flash_attention_for_cpu, kLibrary | kMiniature,
      .multiply_adds = attention_cost, .sizes_in_ratio = head_counts) {
  const Attention call = read_attention(op);
  return call.forward(goes_to_cudnn(op, call));
}

LOWER(_scaled_dot_product_flash_attention_for_cpu_backward, kLibrary | kMiniature,
      .multiply_adds = attention_cost, .sizes_in_ratio = head_counts) {
  const Attention call = read_attention(op);
  return call.backward(goes_to_cudnn(op, call), op.tensor("grad_out"), op.tensor("out"),
                       op.tensor("logsumexp"));
}

}  // namespace
}  // namespace lazuli::lower
