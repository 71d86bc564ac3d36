#include <algorithm>

#include "lower/registry.h"
#include "plan/fusion/passes.h"

namespace lazuli::plan {
namespace {

/// Whether it only moves elements, into a storage that the step has made.
bool packs(const Graph& graph, const Node& node) {
  const Operator& op = *node.call->op;
  if (op.family != "copy" && !lower::definition_of(op).is(lower::kConcatenates)) return false;
  const ValueId old = graph.previous(node.first_output);
  return old == kNone || graph.values[old].producer != kNone;
}

/// If the last call sends nothing but the step's inputs, it goes first with the nodes that pack
/// them. So a layer's weights are gathered while the layer before it computes.
void prefetch(const Graph& graph, std::vector<NodeId>& nodes) {
  std::vector<bool> is_needed(graph.nodes.size());
  is_needed[nodes.back()] = true;
  for (const NodeId id : nodes | std::views::reverse) {
    const Node& node = graph.nodes[id];
    if (id != nodes.back() && (node.may_fail || node.call->has_effects)) return;
    if (!is_needed[id]) continue;
    if (id != nodes.back() && !packs(graph, node)) return;
    for (const Use& use : graph.uses_of(node)) {
      const NodeId producer = use.value == kNone ? kNone : graph.values[use.value].producer;
      if (producer != kNone) is_needed[producer] = true;
    }
  }
  std::ranges::stable_partition(nodes, [&](NodeId id) { return is_needed[id]; });
}

}  // namespace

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
  if (!nodes.empty() && has_effects(nodes.back())) prefetch(graph, nodes);
  return nodes;
}

}  // namespace lazuli::plan
