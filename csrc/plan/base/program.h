#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "lower/region.h"

namespace lazuli::plan {

struct Program;

/// One call, one loop or one XLA region. Several nodes that are neither run as one call each.
struct Instruction {
  /// What it is for, where that may spare some of its work.
  enum class Role : uint8_t {
    kNone,
    kCastsWeights,   ///< an input of the graph, to 16 bits, for a product
    kGrowsCache,     ///< a `cat` of a cache and more, for attention and for the next step
    kReordersCache,  ///< an `index_select` along the first dimension, as in beam search
    kRepeatsHeads,   ///< a copy that only attention reads, as its keys or values
  };

  std::vector<NodeId> nodes;
  /// Its index in `Program::regions`; none for a loop, and for a call, which has one node.
  int32_t region = kNone;
  std::optional<Loop> loop;
  /// How the loop was put together, in postfix: a node stands for its own loop, and `kNone` merges
  /// the last two.
  std::vector<NodeId> merges;
  /// What runs the loop, or the call in place of ATen.
  kernels::Kernel kernel;
  /// If its call is a loop or a branch, the programs of its bodies. Without them ATen runs those.
  std::vector<std::shared_ptr<const Program>> bodies;
  Role role = Role::kNone;
  /// Of an input of the graph, which it covers. For a cast, that is all of its work.
  std::optional<kernels::Packing> packing;
  /// Whether the region or the ATen call is long enough to gain from its library's own threading.
  bool wants_threads = false;
  double run_time = 0;  ///< an estimate, in seconds
  /// The values that nothing needs after this instruction. It may write over them.
  std::vector<ValueId> last_uses;
};

inline auto pointees(std::span<const std::shared_ptr<const Instruction>> instructions) {
  return instructions | std::views::transform([](const auto& each) -> auto& { return *each; });
}

/// The first so many nodes, numbers and values of a graph that is being recorded.
struct Prefix {
  size_t nodes = 0, numbers = 0, values = 0;

  bool is_in(const Graph& graph) const {
    return nodes <= graph.nodes.size() && numbers <= graph.numbers.size() &&
           values <= graph.values.size();
  }
};

/// How to run every graph that has the hash of `graph`, and its numbers where they are `assumed`.
struct Program {
  /// What the instructions refer to. It may be a rewritten form of the recorded graph, with the
  /// same inputs, outputs in the same order, and constants after the same numbers.
  std::shared_ptr<const Graph> graph;
  /// Programs for other sizes share those that the sizes do not affect.
  std::vector<std::shared_ptr<const Instruction>> instructions;
  std::vector<lower::Region> regions;
  std::vector<NumberId> assumed;
  /// What the regions were lowered with. Kept for device memory, where that is done again.
  std::vector<lower::ValuePlan> values;
  lower::Target target;
  /// From this instruction on the graph's inputs may be written over: no later instruction is
  /// expected to fail.
  size_t first_safe = 0;
  /// The first instructions may run before the whole graph is recorded. This is what each needs of
  /// it.
  std::vector<Prefix> head_start;
  bool has_pieces = false;  ///< its regions were cut where they repeat
  /// Ops that have a lowering, yet run as ATen calls because it does not cover their call.
  std::vector<const Operator*> fallbacks;
  /// Estimates, in seconds.
  double run_time = 0;
  double compile_time = 0;

  /// All that the planner has decided, but for the regions' StableHLO.
  std::string to_text() const;

  bool has_only_regions() const {
    return !regions.empty() && regions.size() == instructions.size();
  }

  /// Adds those of these numbers that were recorded. The rest are constants of its own.
  void assume(std::span<const NumberId> ids, size_t recorded_numbers) {
    for (const NumberId id : ids) {
      if (std::cmp_less(id, recorded_numbers)) assumed.push_back(id);
    }
  }

  bool fits(const Graph& other) const {
    for (const NumberId id : assumed) {
      if (other.numbers[id] != graph->numbers[id]) return false;
    }
    return true;
  }
};

}  // namespace lazuli::plan
