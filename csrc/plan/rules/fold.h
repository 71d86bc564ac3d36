#pragma once

#include <optional>

#include "plan/base/rewriter.h"

namespace lazuli::plan {

/// A kernel's call that is about to take over the work of `next`, the only reader of its result.
/// A rule looks at `next`, and adds to `call` the arguments that tell the kernel to do the same.
struct Fold {
  const Graph* graph;
  Rewriter* rewriter;
  const Assumptions* assumptions;

  Node node;
  Call call;
  std::vector<Use> uses;
  ValueId result;  ///< the value of the old graph that its first result now equals
  std::vector<NumberId> assumed;

  const Node* next = nullptr;
  int64_t operand = 0;  ///< by which `next` reads the result

  bool next_is(std::string_view family) const { return next->call->op->family == family; }
  /// A number of `next` that has never changed. The plan then relies on its value.
  std::optional<double> known(std::string_view name);
  /// Passes an operand of `next` on, perhaps in another layout.
  void add_operand(const std::string& name, int64_t index, const Layout& layout);
  void add_number(const std::string& name, const Argument& of_next);
  void add_constant(const std::string& name, double value);
  /// Makes it a call of a kernel that has no op in PyTorch.
  void rename(const std::string& name);

 private:
  void add(const std::string& name, const Argument& argument);
};

struct FoldRule {
  std::string_view name;
  /// The ops whose kernels can take the work over.
  std::vector<std::string_view> into;
  /// Whether it applies. If not, what it did to the fold is dropped.
  bool (*apply)(Fold&);
};

/// Tries the rules on each node, once each and in order. One is kept if a kernel accepts the
/// result.
Graph fold_into_kernels(const Graph& graph, Assumptions& assumptions,
                        std::span<const FoldRule> rules);

}  // namespace lazuli::plan
