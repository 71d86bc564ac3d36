#include "plan/sizing/memory.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

namespace lazuli::plan {
namespace {

/// XLA's compile time grows faster than the size of a fused expression.
constexpr int kLargestFusion = 48;

}  // namespace

std::vector<lower::ValuePlan> find_lifetimes(const Graph& graph,
                                             std::vector<Instruction>& instructions) {
  std::vector<lower::ValuePlan> values(graph.values.size());
  // An older storage must have some value at every moment, in case the run fails there.
  std::vector<bool> is_older(graph.values.size());
  for (const ValueId input : graph.inputs) is_older[input] = true;
  for (int32_t instruction = 0; instruction < std::ssize(instructions); ++instruction) {
    const auto touch = [&](ValueId value) { values[value].last_use = instruction; };
    for (const NodeId id : instructions[instruction].nodes) {
      graph.for_each_read(graph.nodes[id], touch);
      for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
        touch(value);
        const ValueId old = graph.previous(value);
        is_older[value] = old != kNone && is_older[old];
        if (is_older[value]) touch(old);
      }
    }
  }
  for (const ValueId output : graph.outputs) {
    values[output].last_use = std::numeric_limits<int32_t>::max();
  }
  for (ValueId value = 0; value < std::ssize(values); ++value) {
    const int32_t last = values[value].last_use;
    if (last != kNone && last < std::ssize(instructions))
      instructions[last].last_uses.push_back(value);
  }
  return values;
}

void find_donors(const Graph& graph, Instruction& instruction) {
  Loop& loop = *instruction.loop;
  const auto can_take = [&](const Loop::Store& store, ValueId value) {
    const auto is_in_step = [&](Loop::Access load) {
      return std::exchange(load.value, store.to.value) != value || load == store.to;
    };
    return value != kNone && store.divisor == 0 &&
           graph.values[value].bytes == graph.values[store.to.value].bytes &&
           std::ranges::binary_search(instruction.last_uses, value) &&
           std::ranges::all_of(loop.loads, is_in_step) &&
           std::ranges::count(loop.stores, value, &Loop::Store::donor) == 0 &&
           std::ranges::count(loop.stores, store.to.value,
                              [](const Loop::Store& s) { return s.to.value; }) == 1;
  };
  // An update in place comes first, since its old value may be all that nobody else holds.
  for (Loop::Store& store : loop.stores) {
    ValueId origin = graph.previous(store.to.value);
    while (origin != kNone &&
           std::ranges::binary_search(instruction.nodes, graph.values[origin].producer))
      origin = graph.previous(origin);
    if (can_take(store, origin)) store.donor = origin;
  }
  for (Loop::Store& store : loop.stores) {
    for (const Loop::Access& load : loop.loads) {
      if (store.donor == kNone && store.base == kNone && load.value != kNone &&
          graph.values[load.value].producer != kNone && can_take(store, load.value) &&
          std::ranges::count(loop.stores, load.value, &Loop::Store::base) == 0) {
        store.donor = load.value;
      }
    }
  }
}

void materialize(const Graph& graph, const Instruction& region, int32_t instruction,
                 std::vector<lower::ValuePlan>& values) {
  std::unordered_map<ValueId, int> readers;
  for (const NodeId id : region.nodes) {
    graph.for_each_read(graph.nodes[id], [&](ValueId value) { ++readers[value]; });
  }
  // The number of ops that a consumer would have to repeat to get the value.
  std::unordered_map<ValueId, int> work;
  for (const NodeId id : region.nodes) {
    int ops = 1;
    bool reads = false;
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      ops += work[value];
      reads = true;
    });
    if (!reads) continue;  // a fill or a range is cheaper to repeat than to load
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      const int consumers = readers[value] + static_cast<int>(values[value].last_use > instruction);
      values[value].materialized = consumers > 1 || ops > kLargestFusion || graph.in_lockstep();
      work[value] = values[value].materialized ? 0 : ops;
    }
  }
}

}  // namespace lazuli::plan
