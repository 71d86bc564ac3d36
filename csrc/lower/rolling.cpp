#include "lower/rolling.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "graph/control.h"
#include "lower/iterations.h"
#include "lower/region.h"
#include "support/metrics.h"

namespace lazuli::lower {
namespace {

struct Tally {
  bool needs_lowerings = false;
  int64_t loops = 0, rolled_iterations = 0, other_iterations = 0;
};

Graph with_loops(const Graph& graph, int depth, Tally& tally);

bool has_iterations(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const Control* control = node.call->control.get();
    return node.loop_depth > 0 ||
           (control && std::ranges::any_of(control->bodies, has_iterations, &Control::Body::graph));
  });
}

/// Appends a node to a graph, with new values that are like these of another.
void append_node(Graph& graph, Node node, std::span<const Use> uses,
                 std::span<const Graph::Value> outputs) {
  node.first_use = static_cast<int32_t>(graph.uses.size());
  node.first_output = static_cast<ValueId>(graph.values.size());
  graph.uses.insert(graph.uses.end(), uses.begin(), uses.end());
  for (const Graph::Value& output : outputs)
    graph.values.emplace_back(output).producer = static_cast<NodeId>(graph.nodes.size());
  graph.nodes.push_back(std::move(node));
}

std::span<const Graph::Value> values_made_by(const Graph& graph, const Node& node) {
  return std::span(graph.values).subspan(node.first_output, node.call->outputs.size());
}

/// A node of the rolled graph, with the values of the recorded one that it reads and makes.
struct Placed {
  Node node;
  std::vector<Use> uses;
  std::vector<ValueId> outputs;
};

/// The body is a copy of the first iteration, whose values name those of the others here.
class LoopMaker {
 public:
  /// What comes after the series reads the `wanted` values.
  LoopMaker(const Graph& graph, const Series& series, const std::vector<bool>& wanted)
      : graph_(graph), series_(series), is_needed_(series.length) {
    for (int64_t iteration = series.count; iteration-- > 0;) {
      for (NodeId index = 0; index < series.length; ++index) {
        const Node& node = graph.nodes[series.node(iteration, index)];
        for (const ValueId value : Graph::outputs_of(node)) {
          if (!wanted[value]) continue;
          loop_.outputs.push_back(value);
          const ValueId name = model(index).first_output + value - node.first_output;
          control_.results.push_back({result_for(name), iteration});
        }
      }
    }
    while (find_needed_nodes()) {
    }
  }

  /// Nothing if the series is dead work.
  std::optional<Placed> make(Tally& tally) {
    static const Operator kScan{.name = "lazuli::scan", .family = "scan"};
    if (std::ranges::count(is_needed_, true) == 0) return std::nullopt;
    const NumberId first = first_number(0), stride = first_number(1) - first;
    body_.graph.numbers.assign(graph_.numbers.begin() + first,
                               graph_.numbers.begin() + first + stride);
    loop_.node = graph_.nodes[series_.end() - 1];
    loop_.node.first_number = first;
    loop_.node.may_fail = false;
    // Dead nodes are dropped only afterwards, since they may begin the iterations of an inner loop.
    for (NodeId index = 0; index < series_.length; ++index) copy_node(index);
    body_.graph.outputs.resize(results_.size());
    for (const auto& [value, result] : results_) body_.graph.outputs[result] = names_.at(value);
    body_.graph = with_loops(body_.graph, series_.depth + 1, tally);
    for (const ValueId value : loop_.outputs) add_output(value);

    control_.count = series_.count;
    control_.bodies.push_back(std::move(body_));
    call_.op = &kScan;
    call_.number_count = static_cast<int>(stride * series_.count);
    call_.hash = graph_.hash;
    call_.hash.add(series_.first);
    call_.structure = call_.hash;
    call_.control = std::make_shared<const Control>(std::move(control_));
    loop_.node.call = std::make_shared<const Call>(std::move(call_));
    ++tally.loops;
    tally.rolled_iterations += series_.count;
    return std::move(loop_);
  }

 private:
  const Node& model(NodeId index) const { return graph_.nodes[series_.node(0, index)]; }

  /// A node's offsets come before its other numbers.
  NumberId first_number(int64_t iteration) const {
    const Node& node = graph_.nodes[series_.node(iteration, 0)];
    return node.first_number - static_cast<NumberId>(node.call->operands.size());
  }

  int result_for(ValueId value) {
    read_inside_.insert(value);
    return results_.try_emplace(value, results_.size()).first->second;
  }

  /// True if it has found more, as one pass does not when a value is carried.
  bool find_needed_nodes() {
    bool has_found = false;
    for (NodeId index = series_.length; index-- > 0;) {
      const auto is_read = [&](ValueId value) { return read_inside_.contains(value); };
      if (is_needed_[index] || (!model(index).may_fail &&
                                std::ranges::none_of(Graph::outputs_of(model(index)), is_read))) {
        continue;
      }
      is_needed_[index] = has_found = true;
      for (size_t i = 0; i < model(index).call->operands.size(); ++i) {
        const ValueId first = series_.read(graph_, 0, index, i);
        read_inside_.insert(series_.makes(graph_, first) ? first
                                                         : series_.read(graph_, 1, index, i));
      }
    }
    return has_found;
  }

  int operand_for(ValueId value, const Layout& reader, bool reads) {
    const auto [entry, is_new] = operands_.try_emplace(value, operands_.size());
    if (is_new) {
      call_.operands.push_back(stored_layout(reader, graph_.values[value].bytes));
      loop_.uses.push_back({value, loop_.node.first_number, reads});
    }
    return entry->second;
  }

  /// The value of the body that a node's operand reads.
  ValueId name_of(NodeId index, size_t operand) {
    const auto read = [&](int64_t i) { return series_.read(graph_, i, index, operand); };
    if (read(0) == kNone) return kNone;
    if (series_.makes(graph_, read(0))) return names_.at(read(0));
    if (!is_needed_[index]) return kNone;

    const Layout& reader = model(index).call->operands[operand];
    const bool is_carried = series_.makes(graph_, read(1));
    Control::Parameter parameter{.result = is_carried ? result_for(read(1)) : kNone};
    for (int64_t i = 0; i < (is_carried || read(1) == read(0) ? 1 : series_.count); ++i)
      parameter.operands.push_back(operand_for(read(i), reader, /*reads=*/true));
    const auto [entry, is_new] =
        parameters_.try_emplace({parameter.operands, parameter.result}, body_.graph.values.size());
    if (is_new) {
      body_.graph.inputs.push_back(entry->second);
      body_.graph.values.push_back({.bytes = graph_.values[read(0)].bytes});
      body_.parameters.push_back(std::move(parameter));
    }
    return entry->second;
  }

  void copy_node(NodeId index) {
    Node node = model(index);
    std::vector<Use> uses(graph_.uses_of(node).begin(), graph_.uses_of(node).end());
    for (size_t i = 0; i < uses.size(); ++i) {
      uses[i].value = name_of(index, i);
      uses[i].offset -= loop_.node.first_number;
    }
    node.first_number -= loop_.node.first_number;
    loop_.node.may_fail |= node.may_fail;
    append_node(body_.graph, node, uses, values_made_by(graph_, node));
    for (const ValueId value : Graph::outputs_of(node))
      names_[value] = body_.graph.nodes.back().first_output + value - node.first_output;
  }

  /// The last value that the series gives to an older storage replaces what that held before.
  void add_output(ValueId value) {
    const Node& producer = graph_.nodes[graph_.values[value].producer];
    const Layout& layout = producer.call->outputs[value - producer.first_output].layout;
    Output output{stored_layout(layout, graph_.values[value].bytes)};
    ValueId origin = value;
    while (series_.makes(graph_, origin)) origin = graph_.previous(origin);
    if (origin != kNone && graph_.values[origin].bytes == graph_.values[value].bytes &&
        replaced_.insert(origin).second) {
      output.operand = operand_for(origin, layout, /*reads=*/false);
    }
    call_.outputs.push_back(std::move(output));
  }

  const Graph& graph_;
  const Series& series_;
  Placed loop_;
  Call call_;
  Control control_{Control::Kind::kScan};
  Control::Body body_;
  std::vector<bool> is_needed_;  ///< by node of an iteration
  std::set<ValueId> read_inside_, replaced_;
  std::unordered_map<ValueId, ValueId> names_;  ///< in the body
  std::map<ValueId, int> results_, operands_;
  std::map<std::pair<std::vector<int>, int>, ValueId> parameters_;
};

/// The same loop or branch, with loops in its bodies.
std::shared_ptr<const Call> with_inner_loops(const Node& node, Tally& tally) {
  Control control = *node.call->control;
  for (Control::Body& body : control.bodies)
    body.graph = with_loops(body.graph, node.loop_depth, tally);
  Call call = *node.call;
  call.control = std::make_shared<const Control>(std::move(control));
  return std::make_shared<const Call>(std::move(call));
}

/// What is left of a graph, from its end to its beginning.
std::vector<Placed> needed_backwards(const Graph& graph, std::vector<Series> series, Tally& tally) {
  std::vector<bool> wanted(graph.values.size());
  for (const ValueId output : graph.outputs) wanted[output] = true;
  std::vector<Placed> needed;
  for (auto end = static_cast<NodeId>(graph.nodes.size()); end > 0;) {
    std::optional<Placed> next;
    if (!series.empty() && series.back().end() == end) {
      next = LoopMaker(graph, series.back(), wanted).make(tally);
      end = series.back().first;
      series.pop_back();
    } else if (const Node& node = graph.nodes[--end];
               node.may_fail || node.call->has_effects ||
               std::ranges::any_of(Graph::outputs_of(node), [&](ValueId v) { return wanted[v]; })) {
      next = Placed{node, {graph.uses_of(node).begin(), graph.uses_of(node).end()}};
      std::ranges::copy(Graph::outputs_of(node), std::back_inserter(next->outputs));
      if (node.call->control) next->node.call = with_inner_loops(node, tally);
    }
    if (!next) continue;
    for (const Use& use : next->uses) {
      if (use.reads && use.value != kNone) wanted[use.value] = true;
    }
    needed.push_back(std::move(*next));
  }
  return needed;
}

Graph with_loops(const Graph& graph, int depth, Tally& tally) {
  Findings findings = find_series(graph, depth, tally.needs_lowerings);
  tally.other_iterations += findings.other_iterations;
  std::vector<Placed> needed = needed_backwards(graph, std::move(findings.series), tally);

  Graph rolled{.values = graph.values,
               .inputs = graph.inputs,
               .numbers = graph.numbers,
               .hash = graph.hash,
               .structure = graph.structure};
  // A loop's outputs get new ids, which follow one another. All other values keep theirs.
  std::vector<ValueId> names(graph.values.size(), kNone);
  for (ValueId value = 0; value < std::ssize(names); ++value) {
    if (std::exchange(rolled.values[value].producer, kNone) == kNone) names[value] = value;
  }
  for (auto& [node, uses, outputs] : std::views::reverse(needed)) {
    for (Use& use : uses) use.value = use.value == kNone ? kNone : names[use.value];
    node.loop_depth = node.continued_depth = 0;
    const bool is_new = node.call->control && node.call->control->kind == Control::Kind::kScan;
    std::vector<Graph::Value> fresh;
    for (const ValueId value : outputs) {
      names[value] = is_new ? static_cast<ValueId>(rolled.values.size() + fresh.size()) : value;
      if (is_new) fresh.push_back(graph.values[value]);
      if (!is_new) rolled.values[value].producer = static_cast<NodeId>(rolled.nodes.size());
    }
    append_node(rolled, node, uses, fresh);
    if (!is_new) rolled.nodes.back().first_output = node.first_output;
  }
  for (const ValueId output : graph.outputs) rolled.outputs.push_back(names[output]);
  return rolled;
}

}  // namespace

std::optional<Graph> roll(const Graph& graph, const Target* for_xla) {
  if (!has_iterations(graph)) return std::nullopt;
  Tally tally{.needs_lowerings = for_xla != nullptr};
  Graph rolled = with_loops(graph, 0, tally);
  const auto has_obstacle = [&](const Node& node) {
    return node.call->control && obstacle(rolled, node, *for_xla);
  };
  const bool is_kept =
      tally.loops > 0 && (for_xla == nullptr || std::ranges::none_of(rolled.nodes, has_obstacle));
  const int64_t unrolled = tally.other_iterations + (is_kept ? 0 : tally.rolled_iterations);
  if (unrolled > 0) metrics::counter("UnrolledIterations") += unrolled;
  if (!is_kept) return std::nullopt;
  metrics::counter("RolledLoops") += tally.loops;
  return rolled;
}

}  // namespace lazuli::lower
