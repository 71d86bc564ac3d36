#include <algorithm>
#include <limits>

#include <utility>

#include "plan/cost.h"
#include "plan/passes.h"

namespace lazuli::plan {
namespace {

std::vector<Step> single_calls(const Step& region) {
  std::vector<Step> calls;
  calls.reserve(region.nodes.size());
  for (const NodeId id : region.nodes) calls.push_back({.nodes = {id}});
  return calls;
}

double time_of(const Graph& graph, const std::vector<Step>& steps) {
  double time = 0;
  for (const Step& step : steps) time += cost::step(graph, step);
  return time;
}

}  // namespace

std::vector<Step> partition(const Graph& graph, std::span<const NodeId> nodes,
                            const std::vector<bool>& for_xla) {
  std::vector<Step> steps;
  std::vector<NodeId> open;
  const auto close = [&] {
    if (!open.empty()) steps.push_back({.nodes = std::exchange(open, {}), .region = 0});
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
    steps.push_back({.nodes = {id}});
  }
  close();
  return steps;
}

std::vector<Step> dissolve_unprofitable(const Graph& graph, const Readers& readers,
                                        std::vector<Step> steps, const NodeLoops& loops,
                                        bool keep_one) {
  std::vector<double> gains(steps.size(), -std::numeric_limits<double>::infinity());
  std::optional<size_t> best;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].region == kNone) continue;
    const std::vector<Step> calls = single_calls(steps[i]);
    const double time = cost::region(graph, readers, steps[i].nodes);
    gains[i] = time_of(graph, fuse_loops(graph, readers, calls, loops)) - time;
    if ((keep_one || time < time_of(graph, calls)) && (!best || gains[i] > gains[*best])) best = i;
  }
  std::vector<Step> kept;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].region == kNone || gains[i] > 0 || i == best) {
      kept.push_back(std::move(steps[i]));
    } else {
      std::ranges::move(single_calls(steps[i]), std::back_inserter(kept));
    }
  }
  return kept;
}

}  // namespace lazuli::plan
