#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "plan/cost.h"
#include "plan/passes.h"

namespace lazuli::plan {
namespace {

/// What running a region instead of its ATen calls saves, in seconds.
double gain(const Graph& graph, const Step& region, const std::vector<int>& readers) {
  std::unordered_map<ValueId, int> inner_readers;
  double saved = 0;
  for (const NodeId id : region.nodes) {
    saved += cost::aten_call(graph.nodes[id]);
    graph.for_each_read(graph.nodes[id], [&](ValueId value) { ++inner_readers[value]; });
  }
  int64_t buffers = 0;
  int64_t bytes = 0;
  const auto moves = [&](ValueId value) {
    ++buffers;
    bytes += graph.values[value].bytes;
  };
  for (const NodeId id : region.nodes) {
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (readers[value] > inner_readers[value]) moves(value);
      inner_readers.erase(value);
    }
  }
  for (const auto& [input, count] : inner_readers) moves(input);
  return saved - cost::region(buffers, bytes);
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

std::vector<Step> dissolve_unprofitable(const Graph& graph, std::vector<Step> steps,
                                        bool keep_best) {
  std::vector<int> readers(graph.values.size());
  for (const ValueId output : graph.outputs) ++readers[output];
  for (const Step& step : steps) {
    for (const NodeId id : step.nodes) {
      graph.for_each_read(graph.nodes[id], [&](ValueId value) { ++readers[value]; });
    }
  }
  std::vector<double> gains;
  gains.reserve(steps.size());
  for (const Step& step : steps) {
    gains.push_back(step.region == kNone ? -std::numeric_limits<double>::infinity()
                                         : gain(graph, step, readers));
  }
  const size_t best = std::ranges::max_element(gains) - gains.begin();

  std::vector<Step> kept;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (gains[i] > 0 || (keep_best && i == best)) {
      kept.push_back(std::move(steps[i]));
    } else {
      for (const NodeId id : steps[i].nodes) kept.push_back({.nodes = {id}});
    }
  }
  return kept;
}

}  // namespace lazuli::plan
