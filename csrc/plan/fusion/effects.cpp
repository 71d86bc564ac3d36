#include <algorithm>

#include "plan/fusion/passes.h"

namespace lazuli::plan {

std::vector<NodeId> hoist_effects(const Graph& graph, std::vector<NodeId> nodes) {
  const auto has_effects = [&](NodeId id) { return graph.nodes[id].call->has_effects; };
  auto earliest = nodes.begin();
  for (auto node = nodes.begin(); node != nodes.end() && node + 1 != nodes.end(); ++node) {
    if (!has_effects(*node)) continue;
    graph.for_each_read(graph.nodes[*node], [&](ValueId value) {
      const auto producer = std::find(earliest, node, graph.values[value].producer);
      if (producer != node) earliest = producer + 1;
    });
    earliest = std::rotate(earliest, node, node + 1);
  }
  return nodes;
}

}  // namespace lazuli::plan
