#include "graph/control.h"

#include <algorithm>

namespace lazuli {

std::vector<NumberId> outer_numbers(const Node& node, const Control::Body& body, NumberId id) {
  std::vector<NumberId> ids(node.call->control->count);
  NumberId next = node.first_number + body.first_number + id;
  for (NumberId& each : ids) {
    each = next;
    next += static_cast<NumberId>(body.graph.numbers.size());
  }
  return ids;
}

bool differs(const Graph& graph, const Node& node, const Control::Body& body, NumberId id) {
  const std::vector<NumberId> ids = outer_numbers(node, body, id);
  return std::ranges::count(body.keys, id) > 0 || std::ranges::any_of(ids, [&](NumberId each) {
           return graph.numbers[each] != graph.numbers[ids[0]];
         });
}

std::vector<bool> changing_in(const Graph& graph, const Node& node, const Control::Body& body,
                              const std::vector<bool>& changing) {
  std::vector<bool> inside(body.graph.numbers.size());
  for (NumberId id = 0; id < std::ssize(inside); ++id) {
    inside[id] = differs(graph, node, body, id) ||
                 std::ranges::any_of(outer_numbers(node, body, id),
                                     [&](NumberId each) { return changing[each]; });
  }
  return inside;
}

}  // namespace lazuli
