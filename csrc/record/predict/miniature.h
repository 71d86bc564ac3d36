#pragma once

#include <optional>

#include "lower/registry.h"

namespace lazuli::record {

/// A call in small, which a probe learns as much from. Most ops only compare sizes with each other
/// and copy them to their results, so each distinct size is replaced by a small one. Others have a
/// size rule. Calls of many sizes have the same miniature.
class Miniature {
 public:
  /// Nothing if its op does arithmetic on sizes, and no rule covers the call.
  static std::optional<Miniature> of(const Call& call, const lower::Definition& definition);

  const Call& call() const { return call_; }

  /// The small call's result number `index` at full size; nothing if that cannot be told.
  std::optional<Layout> enlarge(const Layout& layout, size_t index) const;

 private:
  explicit Miniature(Call call) : call_(std::move(call)) {}

  void rename_sizes(const Shape& kept);

  Call call_;
  std::optional<lower::Growth> growth_;
  /// Without a rule: each size in order, and what stands for it.
  Shape full_sizes_, small_sizes_;
};

}  // namespace lazuli::record
