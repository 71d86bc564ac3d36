#pragma once

#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "graph/call.h"
#include "graph/form.h"
#include "graph/precision.h"
#include "support/thread.h"

namespace lazuli {

using ValueId = int32_t;
using NodeId = int32_t;
using NumberId = int32_t;

/// In place of a value: a storage that is empty or was never written. In place of a node: an input.
constexpr int32_t kNone = -1;

/// An operand: the contents of a storage, seen through the call's layout from some offset.
struct Use {
  ValueId value = kNone;
  NumberId offset = 0;
  /// False if the node overwrites all of `value` unseen, which then matters only after an error.
  bool reads = true;

  bool operator==(const Use&) const = default;
};

struct Node {
  std::shared_ptr<const Call> call;
  int32_t first_use = 0;
  NumberId first_number = 0;
  ValueId first_output = 0;
  /// Its place in the graph as recorded; none for one that a rewrite has added.
  NodeId recorded_as = kNone;
  ThreadId thread = kAnyThread;  ///< that recorded it
  /// Whether its data can make it raise. Such a node runs even if nothing needs its results.
  bool may_fail = false;
  /// Whether it must round alike on all replicas, however each of them cuts its steps.
  bool in_lockstep = false;
  Precision precision = Precision::kHighest;  ///< of its float32 products
  /// Whether it was recorded under `torch.use_deterministic_algorithms`, for a GPU.
  bool is_deterministic = false;
  /// It was recorded inside so many iterations of nested loops, as of a `scan`, and the node before
  /// it inside so many of the same ones.
  uint8_t loop_depth = 0, continued_depth = 0;
  /// `file:line` of the user's code. Kept for the nodes that an error could name.
  const std::string* source_line = nullptr;
};

/// The ops of one step, in the order they were called. A value is the immutable contents of one
/// storage, as untyped bytes; an op that writes to a storage produces that storage's next value.
struct Graph {
  struct Value {
    int64_t bytes = 0;
    NodeId producer = kNone;
    FormPtr mark;  ///< how the user has asked for it to be sharded, if at all
    /// The recorded value that has the same elements, if any. A rewrite may have moved the
    /// channels.
    ValueId recorded_as = kNone;
    bool is_channels_last = false;
  };

  std::vector<Node> nodes;
  std::vector<Use> uses;
  std::vector<Value> values;
  std::vector<ValueId> inputs;
  /// The values that some tensor still refers to when the step ends.
  std::vector<ValueId> outputs;
  /// Offsets and scalars (floats by their bits): the only part that is not in `hash`.
  std::vector<int64_t> numbers;
  Hash hash;
  /// The same for all graphs that differ only in sizes: see `Call::structure`. They have the same
  /// ids for their nodes, values and numbers.
  Hash structure;

  std::span<const Use> uses_of(const Node& node) const {
    return std::span(uses).subspan(node.first_use, node.call->operands.size());
  }
  static auto outputs_of(const Node& node) {
    const auto count = static_cast<ValueId>(node.call->outputs.size());
    return std::views::iota(node.first_output, node.first_output + count);
  }
  template <class Visit>
  void for_each_read(const Node& node, Visit visit) const {
    for (const Use& use : uses_of(node)) {
      if (use.reads && use.value != kNone) visit(use.value);
    }
  }
  /// Whether its ops are. No graph has ops of both kinds.
  bool in_lockstep() const { return !nodes.empty() && nodes[0].in_lockstep; }
  /// What the storage held before the write that produced `value`; `kNone` for a new storage.
  ValueId previous(ValueId value) const;

  /// In order, the nodes that `roots` depend on, and with `keep_failures` those that may fail or
  /// have effects too.
  std::vector<NodeId> needed_for(std::span<const ValueId> roots, bool keep_failures) const;
  /// One line per node.
  std::string to_text(std::span<const NodeId> selection) const;
};

}  // namespace lazuli
