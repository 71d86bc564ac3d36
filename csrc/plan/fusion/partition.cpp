#include <algorithm>
#include <limits>

#include <utility>

#include "plan/base/cost.h"
#include "plan/fusion/passes.h"

namespace lazuli::plan {
namespace {

std::vector<Instruction> single_calls(const Instruction& region) {
  std::vector<Instruction> calls;
  calls.reserve(region.nodes.size());
  for (const NodeId id : region.nodes) calls.push_back({.nodes = {id}});
  return calls;
}

double time_of(const Graph& graph, const std::vector<Instruction>& instructions) {
  double time = 0;
  for (const Instruction& instruction : instructions) time += cost::instruction(graph, instruction);
  return time;
}

}  // namespace

std::vector<Instruction> partition(const Graph& graph, std::span<const NodeId> nodes,
                                   const std::vector<bool>& for_xla) {
  std::vector<Instruction> instructions;
  std::vector<NodeId> open;
  const auto close = [&] {
    if (!open.empty()) instructions.push_back({.nodes = std::exchange(open, {}), .region = 0});
  };
  for (const NodeId id : nodes) {
    if (for_xla[id]) {
      open.push_back(id);
      continue;
    }
    // A call that needs nothing from the open region goes ahead of it.
    bool waits = false;
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      waits = waits || std::ranges::binary_search(open, graph.values[value].producer);
    });
    if (waits) close();
    instructions.push_back({.nodes = {id}});
  }
  close();
  return instructions;
}

bool gains_from_xla(const Graph& graph, const Readers& readers, const Instruction& region,
                    const NodeLoops& loops, const Machine& machine) {
  constexpr size_t kLargest = 256;  // It would take XLA many seconds to compile.
  if (region.nodes.size() > kLargest) return false;
  return cost::region(graph, readers, region.nodes, machine) <
         time_of(graph, fuse_loops(graph, readers, single_calls(region), loops));
}

}  // namespace lazuli::plan
