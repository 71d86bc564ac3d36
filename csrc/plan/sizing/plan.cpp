#include "plan/sizing/plan.h"

namespace lazuli::plan {

Plan::Plan(std::shared_ptr<const Graph> graph, Program made, const Assumptions& assumptions)
    : recorded(std::move(graph)),
      program(std::move(made)),
      target(assumptions),
      fates(recorded->nodes.size()) {
  using enum Fate::Kind;
  for (const NodeId id : recorded->needed_for(recorded->outputs, /*keep_failures=*/true))
    fates[id] = {kRewritten};
  for (const auto& [twin, first] : assumptions.twins) fates[twin] = {kTwin, first};
  for (NodeId id = 0; id < std::ssize(program.graph->nodes); ++id) {
    const Node& node = program.graph->nodes[id];
    if (node.recorded_as != kNone && node.call == recorded->nodes[node.recorded_as].call)
      fates[node.recorded_as] = {kKept, id};
  }
}

}  // namespace lazuli::plan
