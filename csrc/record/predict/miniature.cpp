#include "record/predict/miniature.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lower/registry.h"

namespace lazuli::record {
namespace {

constexpr int64_t kLargestKeptSize = 2;

/// Those of the operands, and the arguments that repeat one.
template <class Visit>
void for_each_size(Call& call, Visit visit) {
  for (Layout& layout : call.operands) std::ranges::for_each(layout.sizes, visit);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const std::string_view name = call.op->argument_names[i];
    if (name == "num_weights" || name == "k") visit(call.arguments[i].value);
    if (name != "normalized_shape" && name != "output_size" && name != "input_size") continue;
    for (Argument& item : call.arguments[i].items) visit(item.value);
  }
}

/// A layout with other sizes, and the same order, gaps and expansions in memory.
Layout with_sizes(const Layout& layout, Shape new_sizes) {
  Layout result{layout.dtype,   layout.item_size, std::move(new_sizes),
                layout.strides, layout.conjugate, layout.negative};
  const Shape& sizes = result.sizes;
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

/// Strides tell nothing of the order of a dimension of one element.
bool have_same_ones(const Shape& a, const Shape& b) {
  const auto kind = [](int64_t size) { return std::min<int64_t>(size, 2); };
  return std::ranges::equal(a, b, {}, kind, kind);
}

/// As in a sliding window. Which of the two comes first in a result depends on the op.
bool has_tied_strides(const Layout& layout) {
  const auto addresses = [&](int64_t d) { return layout.sizes[d] > 1 && layout.strides[d] != 0; };
  for (int64_t d = 0; d < layout.rank(); ++d) {
    for (int64_t e = 0; e < d; ++e) {
      if (addresses(d) && addresses(e) && layout.strides[d] == layout.strides[e]) return true;
    }
  }
  return false;
}

}  // namespace

void Miniature::rename_sizes(const Shape& kept) {
  full_sizes_ = kept;
  for_each_size(call_, [&](int64_t size) { full_sizes_.push_back(size); });
  // Their order stays, since ATen breaks a tie between two strides by the sizes.
  std::ranges::sort(full_sizes_);
  full_sizes_.erase(std::ranges::unique(full_sizes_).begin(), full_sizes_.end());
  const auto is_kept = [&](int64_t size) {
    return size <= kLargestKeptSize || std::ranges::count(kept, size) > 0;
  };
  small_sizes_ = full_sizes_;
  int64_t next = 0;
  for (int64_t& size : small_sizes_) {
    if (is_kept(size)) continue;
    while (is_kept(next)) ++next;
    size = next++;
  }
  for_each_size(call_, [&](int64_t& size) {
    size = small_sizes_[std::ranges::lower_bound(full_sizes_, size) - full_sizes_.begin()];
  });
}

std::optional<Miniature> Miniature::of(const Call& call, const lower::Definition& definition) {
  const auto is_empty = [](const Layout& layout) { return layout.numel() == 0; };
  const bool renames =
      call.op->is_pointwise || definition.is(lower::kMiniature | lower::kPointwise);
  // A rule is written for the overload that makes its results.
  const bool shrinks = definition.shrink != nullptr && call.op->overload.empty();
  if (!(renames || shrinks) || call.operands.empty() ||
      std::ranges::any_of(call.operands, is_empty) ||
      std::ranges::any_of(call.operands, has_tied_strides))
    return std::nullopt;

  Miniature miniature(call);
  if (shrinks) {
    miniature.growth_ = definition.shrink(miniature.call_);
    if (!miniature.growth_) return std::nullopt;
  } else {
    miniature.rename_sizes(definition.sizes_in_ratio != nullptr ? definition.sizes_in_ratio(call)
                                                                : Shape());
  }
  for (size_t i = 0; i < call.operands.size(); ++i) {
    Layout& layout = miniature.call_.operands[i];
    if (!have_same_ones(layout.sizes, call.operands[i].sizes)) return std::nullopt;
    layout = with_sizes(call.operands[i], std::move(layout.sizes));
  }
  return miniature;
}

std::optional<Layout> Miniature::enlarge(const Layout& layout, size_t index) const {
  if (layout.numel() == 0 && layout.rank() > 1) return std::nullopt;  // Its strides tell no order.
  Shape sizes = layout.sizes;
  if (!growth_) {
    for (int64_t& size : sizes) {
      if (size <= kLargestKeptSize) continue;
      const auto found = std::ranges::find(small_sizes_, size);
      if (found == small_sizes_.end()) return std::nullopt;
      size = full_sizes_[found - small_sizes_.begin()];
    }
  } else if (index < growth_->size()) {
    const Shape& growth = (*growth_)[index];
    if (growth.size() != sizes.size()) return std::nullopt;
    std::ranges::transform(sizes, growth, sizes.begin(), std::plus());
  }
  int64_t bytes = layout.item_size;
  const auto overflows = [&](int64_t size) { return __builtin_mul_overflow(bytes, size, &bytes); };
  if (!have_same_ones(sizes, layout.sizes) || std::ranges::any_of(sizes, overflows))
    return std::nullopt;
  return with_sizes(layout, std::move(sizes));
}

}  // namespace lazuli::record
