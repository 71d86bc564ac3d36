#pragma once

#include <span>

#include "record/base/iterations.h"
#include "record/base/storage.h"
#include "record/predict/invocation.h"

namespace lazuli::record {

/// The graph being recorded, with the value that each of its ids stands for.
class Trace {
 public:
  /// Adds `node`, and gives the storages that it writes their new values. `outputs` holds a tensor
  /// for each of its call's outputs.
  void append(Node node, const CallInputs& inputs, std::span<const at::Tensor> outputs);
  /// Has a value that it produces sharded in this way.
  void mark(ValueId id, FormPtr form);
  /// Takes on a copy of an earlier trace's graph, with new values by id; null for those that no
  /// storage has. It must be empty.
  void restore(Graph graph, std::vector<run::ValuePtr> values);
  /// Hands over the graph, and begins the next. Its outputs are the values that a storage still
  /// has, or with `keep_all` all of them.
  run::Job finish(bool keep_all);

  const Graph& graph() const { return graph_; }
  const run::ValuePtr& value(ValueId id) const { return values_[id]; }
  /// Its id in `graph()`; `kNone` if it is not there.
  ValueId id_of(const run::Value& value) const { return value.trace == serial_ ? value.id : kNone; }
  /// Whether it produces this value, and a storage still has it.
  bool is_output(ValueId id) const {
    return graph_.values[id].producer != kNone && values_[id].use_count() > 1;
  }
  /// How many ops have been recorded for this device.
  uint64_t clock() const { return clock_ + graph_.nodes.size(); }
  /// Its ops, but for those that repeat an earlier iteration of a loop.
  size_t distinct_ops() const { return graph_.nodes.size() - repeated_ops_; }
  bool may_fail() const { return may_fail_; }
  /// The bytes of the uploads that this trace is the first to use. It keeps them alive until it
  /// runs.
  int64_t uploaded_bytes() const { return uploaded_bytes_; }
  /// How many of those bytes no tensor refers to any more, so that running the step would free
  /// them.
  int64_t orphaned_bytes() const;

 private:
  static uint64_t next_serial();
  void add_to_keys(int64_t word);
  void note_iterations(Node& node, const iterations::Nest& nest);
  void reserve_like(const Graph& other);
  /// For each node, whether no op reads any of its results and no storage has one.
  std::vector<bool> unused_nodes() const;
  ValueId add_value(const run::ValuePtr& value, NodeId producer);
  void add_use(const CallInputs::Operand& operand, const Layout& layout);

  Graph graph_;
  std::vector<run::ValuePtr> values_;
  uint64_t serial_ = next_serial();
  uint64_t clock_ = 0;
  bool may_fail_ = false;
  std::vector<ValueId> uploads_;
  int64_t uploaded_bytes_ = 0;
  iterations::Nest nest_;  ///< of the last node
  size_t repeated_ops_ = 0;
};

}  // namespace lazuli::record
