#pragma once

#include "graph/control.h"
#include "lower/scope.h"

namespace lazuli::lower {

/// The scope of one body of a loop or a branch, inside the function of the scope around it.
class BodyScope : public Scope {
 public:
  /// `iteration` is a 0-dim int64 that counts from 0. A branch has none.
  BodyScope(Scope& outer, const Node& node, const Control::Body& body, const Target& target,
            ir::Tensor iteration);

  ir::Tensor read(const Use& use, const Layout& layout) override;
  ir::Tensor number(NumberId id) override { return pick({&id, 1}, {}, /*is_real=*/false); }
  ir::Tensor real_number(NumberId id) override { return pick({&id, 1}, {}, /*is_real=*/true); }
  ir::Tensor pick(std::span<const NumberId> ids, const ir::Tensor& index, bool is_real) override;
  int64_t assume(NumberId id) override;

 private:
  ir::Tensor read_in_row(const Use& use, const Layout& layout);

  Scope& outer_;
  const Node& node_;
  const Control::Body& body_;
  ir::Tensor iteration_;
};

}  // namespace lazuli::lower
