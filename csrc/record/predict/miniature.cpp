#include "record/predict/miniature.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lower/registry.h"

namespace lazuli::record {
namespace {

constexpr int64_t kSmallCall = 4096;  ///< elements
constexpr int64_t kLargestKeptSize = 2;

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
  const lower::Definition& definition = lower::definition_of(*call.op);
  const auto is_large = [](const Layout& layout) { return layout.numel() > kSmallCall; };
  const auto is_empty = [](const Layout& layout) { return layout.numel() == 0; };
  if (std::ranges::none_of(call.operands, is_large) ||
      std::ranges::any_of(call.operands, is_empty) ||
      !(is_pointwise || definition.is(lower::kMiniature))) {
    return std::nullopt;
  }
  Miniature miniature;
  miniature.call_ = call;
  std::map<int64_t, int64_t> small_sizes;
  for_each_size(miniature.call_, [&](int64_t size) { small_sizes[size] = size; });
  // Their order stays, since ATen breaks a tie between two strides by the sizes.
  const Shape kept =
      definition.sizes_in_ratio != nullptr ? definition.sizes_in_ratio(call) : Shape();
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
