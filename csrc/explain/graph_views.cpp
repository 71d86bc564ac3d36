#include "explain/graph_views.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "plan/base/program.h"
#include "plan/planner.h"

namespace lazuli::explain {
namespace {

std::vector<NodeId> live_nodes(const Graph& graph) {
  return graph.needed_for(graph.outputs, /*keep_failures=*/false);
}

}  // namespace

std::string as_text(const Graph& graph) { return graph.to_text(live_nodes(graph)); }

std::string as_dot(const Graph& graph) {
  std::ostringstream out;
  out << "digraph G {\n";
  for (const ValueId input : graph.inputs) {
    out << "  input" << input << " [label=\"%" << input << "\", shape=box]\n";
  }
  for (const NodeId id : live_nodes(graph)) {
    std::string label = graph.to_text({&id, 1});
    label.pop_back();
    out << "  node" << id << " [label=" << std::quoted(label) << "]\n";
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      const NodeId producer = graph.values[value].producer;
      out << (producer == kNone ? "  input" : "  node") << (producer == kNone ? value : producer)
          << " -> node" << id << '\n';
    });
  }
  out << "}\n";
  return out.str();
}

std::string as_stablehlo(const std::shared_ptr<const Graph>& graph) {
  const std::vector<bool> changing(graph->numbers.size());
  Machine machine = Machine::current();
  machine.cuts_repeats = false;  // One module is easier to read than its pieces.
  std::string text;
  for (const auto& region :
       plan::make_program(graph, plan::Strategy::kEverything, changing, machine).regions) {
    text += region.stablehlo;
  }
  return text;
}

Footprint footprint(const Graph& graph) {
  Footprint sizes;
  std::vector<bool> is_counted(graph.values.size());
  for (const ValueId input : graph.inputs) {
    sizes.inputs += graph.values[input].bytes;
    is_counted[input] = true;
  }
  for (const ValueId output : graph.outputs) {
    sizes.outputs += graph.values[output].bytes;
    is_counted[output] = true;
    ValueId first = output;
    while (graph.previous(first) != kNone) first = graph.previous(first);
    if (graph.values[first].producer == kNone) sizes.aliased += graph.values[first].bytes;
  }
  // Going backwards, a value is alive from its last reader to its producer.
  std::vector<bool> is_alive(graph.values.size());
  int64_t alive = 0;
  const std::vector<NodeId> nodes = live_nodes(graph);
  for (const NodeId id : std::views::reverse(nodes)) {
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      if (!is_counted[value] && !is_alive[value]) alive += graph.values[value].bytes;
      is_alive[value] = !is_counted[value];
    });
    sizes.intermediates = std::max(sizes.intermediates, alive);
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (is_alive[value]) alive -= graph.values[value].bytes;
    }
  }
  return sizes;
}

}  // namespace lazuli::explain
