#include "record/predict/miniature.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>
#include <utility>

namespace lazuli::record {
namespace {

constexpr int64_t kSmallCall = 4096;  ///< elements
constexpr int64_t kLargestKeptSize = 2;

bool only_compares_sizes(const std::string& family) {
  static const std::set<std::string_view> kFamilies{
      // clang-format off
      "copy", "clone", "fill", "zero", "where", "masked_fill", "tril", "triu", "flip",
      "draw_uniform", "draw_normal", "draw_exponential", "draw_bernoulli", "draw_integers",
      "checked_within", "opaque_copy", "native_dropout_backward",
      "gelu", "gelu_backward", "leaky_relu", "leaky_relu_backward", "threshold_backward",
      "mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot",
      "sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all",
      "var", "std", "var_mean", "linalg_vector_norm", "cumsum", "sort",
      "_softmax", "_log_softmax", "_safe_softmax", "_softmax_backward_data",
      "_log_softmax_backward_data", "nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward",
      "nll_loss2d_backward", "mse_loss", "mse_loss_backward",
      "native_batch_norm", "native_batch_norm_backward", "native_layer_norm",
      "native_layer_norm_backward", "embedding", "embedding_dense_backward", "index_select",
      "_scaled_dot_product_flash_attention_for_cpu",
      "_scaled_dot_product_flash_attention_for_cpu_backward",
      "_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad",
      // clang-format on
  };
  return kFamilies.contains(family);
}

/// The sizes that must stay as they are, because the op divides one by another.
Shape sizes_in_ratio(const Call& call) {
  Shape heads;
  if (!call.op->family.starts_with("_scaled_dot_product")) return heads;
  for (const Layout& layout : call.operands) {
    if (layout.rank() == 4) heads.push_back(layout.sizes[1]);
  }
  return heads;
}

/// Those of the operands, and the arguments that repeat one.
template <class Visit>
void for_each_size(Call& call, Visit visit) {
  for (Layout& layout : call.operands) std::ranges::for_each(layout.sizes, visit);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.op->argument_names[i] == "num_weights") visit(call.arguments[i].value);
    if (call.op->argument_names[i] != "normalized_shape") continue;
    for (Argument& item : call.arguments[i].items) visit(item.value);
  }
}

/// A layout with other sizes, and the same order, gaps and expansions in memory.
Layout with_sizes(const Layout& layout, const Shape& sizes) {
  Layout result = layout;
  result.sizes = sizes;
  int64_t old_extent = 1;
  int64_t new_extent = 1;
  const Shape order = layout.memory_order();
  for (const int64_t d : std::views::reverse(order)) {
    if (layout.strides[d] == 0) continue;
    result.strides[d] = layout.strides[d] == old_extent ? new_extent : 2 * new_extent;
    if (sizes[d] == 1) continue;
    old_extent = layout.strides[d] * layout.sizes[d];
    new_extent = result.strides[d] * sizes[d];
  }
  return result;
}

}  // namespace

std::optional<Miniature> Miniature::of(const Call& call, bool is_pointwise) {
  const auto is_large = [](const Layout& layout) { return layout.numel() > kSmallCall; };
  const auto is_empty = [](const Layout& layout) { return layout.numel() == 0; };
  if (std::ranges::none_of(call.operands, is_large) ||
      std::ranges::any_of(call.operands, is_empty) ||
      !(is_pointwise || only_compares_sizes(call.op->family))) {
    return std::nullopt;
  }
  Miniature miniature;
  miniature.call_ = call;
  std::map<int64_t, int64_t> small_sizes;
  for_each_size(miniature.call_, [&](int64_t size) { small_sizes[size] = size; });
  // Their order stays, since ATen breaks a tie between two strides by the sizes.
  const Shape kept = sizes_in_ratio(call);
  const auto is_kept = [&](int64_t size) {
    return size <= kLargestKeptSize || std::ranges::count(kept, size) > 0;
  };
  int64_t next = 0;
  for (auto& [size, small] : small_sizes) {
    if (!is_kept(size)) {
      while (is_kept(next)) ++next;
      small = next++;
    }
    miniature.full_sizes_[small] = size;
  }
  for_each_size(miniature.call_, [&](int64_t& size) { size = small_sizes[size]; });
  for (size_t i = 0; i < call.operands.size(); ++i) {
    Layout& layout = miniature.call_.operands[i];
    layout = with_sizes(call.operands[i], layout.sizes);
  }
  return miniature;
}

std::optional<Layout> Miniature::enlarge(const Layout& layout) const {
  Shape sizes = layout.sizes;
  for (int64_t& size : sizes) {
    if (size <= kLargestKeptSize) continue;
    const auto found = full_sizes_.find(size);
    if (found == full_sizes_.end()) return std::nullopt;
    size = found->second;
  }
  return with_sizes(layout, sizes);
}

}  // namespace lazuli::record
