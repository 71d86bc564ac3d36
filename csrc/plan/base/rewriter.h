#pragma once

#include <optional>

#include "lower/scope.h"

namespace lazuli::plan {

/// What a plan may take for granted: its machine, and the numbers that are not `changing`.
struct Assumptions : lower::Target {
  /// The numbers whose present values the plan relies on.
  std::vector<NumberId> relied_on;
  /// The recorded nodes that it takes to equal an earlier one, each with that one.
  std::vector<std::pair<NodeId, NodeId>> twins;

  bool allows(std::string_view rule) const { return !machine.disabled.contains(rule); }
  void rely_on(std::span<const NumberId> ids) {
    relied_on.insert(relied_on.end(), ids.begin(), ids.end());
  }
};

/// Who reads each value of a graph.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  /// In order, and once per use.
  const std::vector<NodeId>& of(ValueId value) const { return readers_[value]; }
  bool is_output(ValueId value) const { return is_output_[value]; }
  /// Whether some node writes to its storage, and so may use its memory.
  bool is_written(ValueId value) const { return is_written_[value]; }
  bool is_unused(ValueId value) const { return !is_output(value) && of(value).empty(); }
  /// The value's only reader. `kNone` if it has none or several, or is an output of the graph.
  NodeId only(ValueId value) const {
    return !is_output(value) && of(value).size() == 1 ? of(value)[0] : kNone;
  }

 private:
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_output_, is_written_;
};

/// Builds a graph from another, node by node. Inputs and numbers keep their ids, and outputs their
/// order, so the new graph runs on a job that was made for the old one.
class Rewriter {
 public:
  Rewriter(const Graph& old, Assumptions& assumptions);

  /// The node's uses, in which each value that has been replaced is its replacement.
  std::vector<Use> uses_of(const Node& node) const;
  void append(Node node, std::span<const Use> uses);
  void keep(const Node& node) { append(node, uses_of(node)); }
  /// From now on `by` stands for `value`.
  void replace(ValueId value, ValueId by) { names_[value] = by; }

  ValueId add_value(int64_t bytes);
  Graph::Value& value(ValueId id) { return graph_.values[id]; }
  NumberId add_constant(int64_t bits);
  NodeId node_count() const { return static_cast<NodeId>(graph_.nodes.size()); }

  Graph finish();

 private:
  const Graph& old_;
  Assumptions& assumptions_;
  Graph graph_;
  std::vector<ValueId> names_;
};

/// Adds to the counter `rule::<name>`.
void count_use(std::string_view rule, int64_t times = 1);

/// An op of the planner's own, which has no lowering and need not exist in PyTorch.
const Operator* made_up(const Operator& op);

}  // namespace lazuli::plan
