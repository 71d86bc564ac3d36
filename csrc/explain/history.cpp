#include "explain/history.h"

#include <algorithm>
#include <numeric>

#include "support/settings.h"

namespace lazuli::explain {
namespace {

constexpr size_t kComparedGraphs = 12;
/// In ops, of which a record counts for `kRecordSize` more than it has.
constexpr size_t kGenerationSize = 1 << 17;
constexpr size_t kRecordSize = 32;

const Hash& key_of(const Graph& graph) {
  return settings().compiles_each_size() ? graph.hash : graph.structure;
}

int32_t in_common(std::span<const int32_t> a, std::span<const int32_t> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(), std::ranges::min);
}

}  // namespace

const History::Record* History::recall(const Graph& graph) {
  auto found = young_.find(key_of(graph));
  if (found == young_.end()) found = young_.insert(old_.extract(key_of(graph))).position;
  if (found == young_.end()) return nullptr;
  Label* known = found->second.lines.data();
  for (const Node& node : graph.nodes) {
    if (*known == nullptr) *known = node.source_line;
    // No other thread has seen the graph yet, and a line is no part of its identity.
    if (node.source_line == nullptr) const_cast<Node&>(node).source_line = *known;
    ++known;
  }
  return &found->second;
}

const History::Record& History::add(Occurrence occurrence) {
  const Graph& graph = *occurrence.graph;
  Record record;
  Census census{};
  for (const Node& node : graph.nodes) {
    record.lines.push_back(node.source_line);
    ++census[std::hash<std::string>()(node.call->op->name) % census.size()];
  }
  if (const Occurrence* earlier = nearest(graph, census)) {
    record.difference = first_difference(*earlier, occurrence);
  }
  latest_.emplace_front(std::move(occurrence), census);
  if (latest_.size() > kComparedGraphs) latest_.pop_back();

  young_size_ += graph.nodes.size() + kRecordSize;
  if (young_size_ > kGenerationSize) {
    old_ = std::exchange(young_, {});
    young_size_ = 0;
  }
  return young_[key_of(graph)] = std::move(record);
}

const Occurrence* History::nearest(const Graph& graph, const Census& census) const {
  const Occurrence* best = nullptr;
  double best_score = 0;
  for (const auto& [earlier, other] : latest_) {
    const auto size =
        static_cast<double>(std::max(graph.nodes.size(), earlier.graph->nodes.size()));
    const double score = in_common(census, other) / size;
    if (score < 0.5 || score <= best_score) continue;
    best = &earlier;
    best_score = score;
  }
  return best;
}

}  // namespace lazuli::explain
