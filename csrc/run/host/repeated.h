#pragma once

#include "run/host/rearranged.h"

namespace lazuli::run {

/// Keys or values with each head repeated for the queries that share it. Attention reads the
/// original, so the copy is made only for another reader.
class Repeated final : public Spread {
 public:
  /// The copy is of [batch, heads, repeats, keys, width], from `offset` elements into `memory` on.
  Repeated(kernels::Copy copy, const c10::Storage& memory, int64_t offset);

  static bool suits(const kernels::Copy& copy);

  /// For a view that has the heads and their repeats in one dimension. The result has fewer heads.
  std::optional<Layout> find(Layout view) const override;
  const c10::Storage& memory() const override { return memory_; }
  c10::Storage plain() const override;

 private:
  kernels::Copy copy_;
  c10::Storage memory_;
};

}  // namespace lazuli::run
