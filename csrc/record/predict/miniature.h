#pragma once

#include <map>
#include <optional>

#include "graph/call.h"

namespace lazuli::record {

/// A large call in small. Most ops only compare sizes with each other and copy them to their
/// results, so a probe learns as much if each distinct size is replaced by a small one.
class Miniature {
 public:
  /// Nothing if the call is small already, or its op does arithmetic on sizes.
  static std::optional<Miniature> of(const Call& call, bool is_pointwise);

  const Call& call() const { return call_; }
  /// A result of the small call at full size; nothing if it has a size that no operand has.
  std::optional<Layout> enlarge(const Layout& layout) const;

 private:
  Call call_;
  std::map<int64_t, int64_t> full_sizes_;
};

}  // namespace lazuli::record
