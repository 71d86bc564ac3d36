#include "plan/sizing/head_start.h"

#include <algorithm>
#include <utility>

#include "plan/base/cost.h"

namespace lazuli::plan {

std::vector<Prefix> find_head_start(const Program& program, size_t recorded_numbers) {
  const Graph& graph = *program.graph;
  std::vector<Prefix> needs;
  Prefix need;
  const auto needs_number = [&](int64_t id) {
    if (std::cmp_less(id, recorded_numbers)) need.numbers = std::max<size_t>(need.numbers, id + 1);
  };
  double spare_time = cost::recording(graph.nodes.size()) / 8;
  for (const Instruction& instruction : pointees(program.instructions)) {
    for (const NodeId id : instruction.nodes) {
      const Node& node = graph.nodes[id];
      need.nodes = std::max<size_t>(need.nodes, node.recorded_as + 1);
      for (const Use& use : graph.uses_of(node)) {
        needs_number(use.offset);
        if (use.value != kNone && graph.values[use.value].producer == kNone) {
          need.values = std::max<size_t>(need.values, use.value + 1);
        }
      }
      if (node.call->number_count > 0)
        needs_number(node.first_number + node.call->number_count - 1);
      // A fused call has numbers of the calls that it took over.
      for (const Argument& argument : node.call->arguments) {
        if (argument.is_number()) needs_number(node.first_number + argument.value);
      }
      for (const ValueId value : Graph::outputs_of(node)) {
        const ValueId old = graph.previous(value);
        if (old != kNone && graph.values[old].producer == kNone)
          spare_time -= cost::copy(graph.values[old].bytes);
      }
      if (node.call->has_effects || node.call->control) return needs;
    }
    if (spare_time < 0) break;
    needs.push_back(need);
  }
  return needs;
}

}  // namespace lazuli::plan
