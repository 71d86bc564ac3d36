#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "plan/cost.h"
#include "plan/passes.h"

namespace lazuli::plan {
namespace {

/// A part is worth handing to a thread if its ATen calls would take this long.
constexpr double kShortestPart = 300e-6;
constexpr double kMostParts = 16;

struct Part {
  std::vector<NodeId> nodes;
  double time = 0;
};

/// The sets of a region's nodes that share no value, other than inputs that none of them writes.
std::vector<Part> independent_parts(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<size_t> parents(nodes.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  std::unordered_map<ValueId, size_t> owners;
  const auto join = [&](size_t i, ValueId value) {
    if (const auto owner = owners.find(value); owner != owners.end())
      parents[root(i)] = root(owner->second);
  };
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId value : Graph::outputs_of(graph.nodes[nodes[i]])) {
      owners.emplace(value, i);
      if (graph.previous(value) != kNone) owners.emplace(graph.previous(value), i);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Use& use : graph.uses_of(graph.nodes[nodes[i]])) join(i, use.value);
  }
  std::map<size_t, Part> by_root;
  for (size_t i = 0; i < nodes.size(); ++i) {
    Part& part = by_root[root(i)];
    part.nodes.push_back(nodes[i]);
    part.time += cost::aten_call(graph.nodes[nodes[i]]);
  }
  std::vector<Part> parts;
  parts.reserve(by_root.size());
  for (auto& [index, part] : by_root) parts.push_back(std::move(part));
  return parts;
}

/// Joins short parts, and puts the longest first. Nothing if one is most of the work.
std::vector<Part> balance(std::vector<Part> parts) {
  std::ranges::stable_sort(parts, std::greater(), &Part::time);
  double total = 0;
  for (const Part& part : parts) total += part.time;
  if (parts[0].time > 0.7 * total) return {};
  std::vector<Part> joined;
  for (const Part& part : parts) {
    if (joined.empty() || joined.back().time >= std::max(kShortestPart, total / kMostParts))
      joined.emplace_back();
    joined.back().nodes.insert(joined.back().nodes.end(), part.nodes.begin(), part.nodes.end());
    joined.back().time += part.time;
  }
  return joined;
}

}  // namespace

std::vector<Step> split_independent(const Graph& graph, std::vector<Step> steps) {
  const auto may_fail = [&](NodeId id) { return graph.nodes[id].may_fail; };
  std::vector<Step> result;
  for (Step& step : steps) {
    std::vector<Part> parts;
    if (step.region != kNone && std::ranges::none_of(step.nodes, may_fail)) {
      parts = balance(independent_parts(graph, step.nodes));
    }
    if (parts.empty()) result.push_back(std::move(step));
    for (size_t i = 0; i < parts.size(); ++i) {
      std::ranges::sort(parts[i].nodes);
      result.push_back({.nodes = std::move(parts[i].nodes), .region = 0, .is_concurrent = i > 0});
    }
  }
  return result;
}

}  // namespace lazuli::plan
