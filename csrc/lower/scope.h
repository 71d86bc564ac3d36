#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "graph/machine.h"
#include "lower/grid.h"
#include "lower/view.h"

namespace lazuli::lower {

/// What a graph is lowered for.
struct Target {
  Machine machine;
  /// The numbers that have differed between runs.
  std::vector<bool> changing;
};

/// The state of one StableHLO function while nodes are lowered into it: the values so far, and
/// what it takes from outside.
class Scope {
 public:
  struct Input {
    ValueId value;
    ir::Tensor argument;
  };

  /// One of the storages that a loop has stacked.
  struct Row {
    ir::Tensor stack;
    int64_t index;
  };

  /// The function's first argument is an int64 vector with room for `number_capacity` numbers. If
  /// that is 0 there is none, and the function is not for the machine's plugin. A plugin that
  /// cannot bitcast float64 gets the same bytes again, as a float64 vector.
  Scope(const Graph& graph, const Target& target, int64_t number_capacity);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  virtual ~Scope() = default;

  const Graph& graph() const { return graph_; }
  const Target& target() const { return target_; }
  const Machine& machine() const { return target_.machine; }
  ir::Builder& builder() { return builder_; }

  virtual ir::Tensor read(const Use& use, const Layout& layout);
  virtual void define(ValueId value, const Layout& layout, const ir::Tensor& x);
  virtual void write(ValueId value, const Use& target, const Layout& layout, const ir::Tensor& x);
  /// The contents of `value` if the requirement holds, and else those of `origin`, without a pass
  /// over the whole storage. No tensor unless only writes to its parts lead from one to the other,
  /// and nothing has read their results, for which XLA would copy the storage.
  ir::Tensor written_if_required(ValueId value, ValueId origin);
  /// The contents of a value that was produced here; no tensor if it is empty.
  ir::Tensor& storage(ValueId value);
  /// The contents of the value that a node's operand uses, wherever that was produced.
  ir::Tensor operand_storage(const Node& node, int operand);
  /// Says that a value's contents are also in a stack. They are taken out only if they are asked
  /// for.
  void define_row(ValueId value, const Row& row) { rows_.try_emplace(value, row); }
  const Row* row_of(ValueId value) const;

  /// How the devices are numbered.
  Grid grid;
  /// Has the partitioner spread a value as its mark says, if it has one.
  void apply_mark(ValueId value);

  /// Whether a node reads the value, or the graph gives it out.
  bool is_needed(ValueId value);

  /// The bits of a number as a run-time input, in a 0-dim int64.
  virtual ir::Tensor number(NumberId id);
  /// A number that is a float, as a 0-dim float64.
  virtual ir::Tensor real_number(NumberId id);
  /// Either of those for `ids[index]`, where `index` is a 0-dim int64, or no tensor for 0.
  virtual ir::Tensor pick(std::span<const NumberId> ids, const ir::Tensor& index, bool is_real);
  /// The bits of a number, which the function then assumes.
  virtual int64_t assume(NumberId id);
  bool is_changing(NumberId id) const { return target_.changing[id]; }

  void require(const ir::Tensor& condition);
  /// Whether all that was required holds; no tensor if nothing was.
  const ir::Tensor& requirement() const { return requirement_; }

  /// The arguments after the numbers, in order.
  const std::vector<Input>& inputs() const { return inputs_; }
  const std::vector<NumberId>& passed_numbers() const { return passed_; }
  const std::vector<NumberId>& assumed_numbers() const { return assumed_; }

 protected:
  /// For a region of the function that `outer` is making.
  Scope(Scope& outer, const Graph& graph, const Target& target);

 private:
  struct PartialWrite {
    Layout layout;
    Offset offset;
    ir::Tensor x;
  };

  ir::Tensor whole(ValueId value, int64_t bytes, const Layout& layout);
  Offset offset(const Use& use);
  /// Where they lie among the numbers that are passed.
  int64_t pass(std::span<const NumberId> ids);
  ir::Tensor passed(NumberId id, const ir::Tensor& vector);

  const Graph& graph_;
  const Target& target_;
  ir::Builder own_builder_;
  ir::Builder& builder_ = own_builder_;
  ir::Tensor numbers_, real_numbers_;
  ir::Tensor requirement_;
  std::unordered_map<ValueId, ir::Tensor> storages_;
  std::unordered_map<ValueId, Row> rows_;
  std::unordered_map<ValueId, PartialWrite> partial_writes_;  ///< whose results no op has read
  std::unordered_map<NumberId, int64_t> places_;              ///< in `passed_`
  std::vector<bool> is_needed_;                               ///< empty until it is asked for
  std::vector<Input> inputs_;
  std::vector<NumberId> passed_;
  std::vector<NumberId> assumed_;
};

}  // namespace lazuli::lower
