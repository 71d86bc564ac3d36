#include "lower/iterations.h"

#include <algorithm>

#include "lower/registry.h"

namespace lazuli::lower {
namespace {

/// Where a value that an iteration reads was made.
struct Provenance {
  enum class Kind : uint8_t { kNowhere, kBeforeSeries, kHere, kIterationBefore, kFurtherBack };

  Kind kind = Kind::kNowhere;
  NodeId index = 0;
  ValueId output = 0;

  bool operator==(const Provenance&) const = default;
};

class SeriesFinder {
 public:
  SeriesFinder(const Graph& graph, bool needs_lowerings)
      : graph_(graph), needs_lowerings_(needs_lowerings) {}

  void search(NodeId begin, NodeId end, int depth) {
    for (NodeId first = begin; first < end;) {
      if (graph_.nodes[first].loop_depth <= depth) {
        ++first;
        continue;
      }
      Series series{first, length_at(first, end, depth), 1, depth};
      const auto may_grow = [&] {
        return length_at(series.end(), end, depth) == series.length && has_same_calls(series);
      };
      if (is_admitted(series)) {
        while (may_grow() && has_same_flow(series)) ++series.count;
      }
      // Two iterations prove no pattern, if a third like them breaks it.
      if (series.count == 2 && may_grow()) series.count = 1;
      if (series.count > 1) {
        findings.series.push_back(series);
      } else {
        ++findings.other_iterations;
        search(first, series.end(), depth + 1);
      }
      first = series.end();
    }
  }

  Findings findings;

 private:
  /// Of the iteration that starts at this node; 0 if none does.
  NodeId length_at(NodeId first, NodeId end, int depth) const {
    if (first == end || graph_.nodes[first].loop_depth <= depth) return 0;
    NodeId last = first + 1;
    while (last < end && graph_.nodes[last].continued_depth > depth) ++last;
    return last - first;
  }

  bool is_admitted(const Series& series) const {
    const auto nodes = std::span(graph_.nodes).subspan(series.first, series.length);
    return std::ranges::all_of(nodes, [&](const Node& node) {
      const Call& call = *node.call;
      return !call.has_effects && (!needs_lowerings_ || call.control || has_lowering(*call.op));
    });
  }

  bool are_alike(ValueId a, ValueId b) const {
    const Graph::Value &x = graph_.values[a], &y = graph_.values[b];
    return x.bytes == y.bytes &&
           (x.mark && y.mark ? x.mark->hash == y.mark->hash : x.mark == y.mark);
  }

  /// These two compare the iteration after the series with those in it.
  bool has_same_calls(const Series& series) const {
    return std::ranges::all_of(std::views::iota(0, series.length), [&](NodeId index) {
      const Node& model = graph_.nodes[series.node(0, index)];
      const Node& node = graph_.nodes[series.node(series.count, index)];
      return node.call->hash == model.call->hash && node.call->outputs == model.call->outputs &&
             node.may_fail == model.may_fail && node.precision == model.precision &&
             std::ranges::equal(Graph::outputs_of(model), Graph::outputs_of(node),
                                [&](ValueId a, ValueId b) { return are_alike(a, b); });
    });
  }

  bool has_same_flow(const Series& series) const {
    for (NodeId index = 0; index < series.length; ++index) {
      for (size_t i = 0; i < graph_.nodes[series.node(0, index)].call->operands.size(); ++i) {
        if (!reads_alike(series, index, i)) return false;
      }
    }
    return true;
  }

  bool reads_alike(const Series& series, NodeId index, size_t operand) const {
    using enum Provenance::Kind;
    const auto read = [&](int64_t i) { return series.read(graph_, i, index, operand); };
    const auto source = [&](int64_t i) { return provenance(series, i, read(i)); };
    const int64_t next = series.count;
    if (source(0).kind != kBeforeSeries) return source(next) == source(0);
    if (source(next) != source(1) || read(next) == kNone ||
        graph_.values[read(next)].bytes != graph_.values[read(0)].bytes) {
      return false;
    }
    if (source(next).kind != kBeforeSeries) return source(next).kind == kIterationBefore;
    return (read(next) == read(next - 1)) == (read(1) == read(0));
  }

  Provenance provenance(const Series& series, int64_t iteration, ValueId value) const {
    using enum Provenance::Kind;
    if (!series.makes(graph_, value)) return {value == kNone ? kNowhere : kBeforeSeries};
    const NodeId producer = graph_.values[value].producer;
    const int64_t age = iteration - (producer - series.first) / series.length;
    if (age > 1) return {kFurtherBack};
    return {age == 0 ? kHere : kIterationBefore, (producer - series.first) % series.length,
            value - graph_.nodes[producer].first_output};
  }

  const Graph& graph_;
  bool needs_lowerings_;
};

}  // namespace

ValueId Series::read(const Graph& graph, int64_t iteration, NodeId index, size_t operand) const {
  const Use& use = graph.uses_of(graph.nodes[node(iteration, index)])[operand];
  return use.reads && use.value != kNone && graph.values[use.value].bytes > 0 ? use.value : kNone;
}

Findings find_series(const Graph& graph, int depth, bool needs_lowerings) {
  SeriesFinder finder(graph, needs_lowerings);
  finder.search(0, static_cast<NodeId>(graph.nodes.size()), depth);
  return std::move(finder.findings);
}

}  // namespace lazuli::lower
