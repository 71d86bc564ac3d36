#include "plan/base/rewriter.h"

#include <map>
#include <mutex>
#include <numeric>

#include "support/metrics.h"

namespace lazuli::plan {

Readers::Readers(const Graph& graph)
    : readers_(graph.values.size()),
      is_output_(graph.values.size()),
      is_written_(graph.values.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    graph.for_each_read(graph.nodes[id], [&](ValueId value) { readers_[value].push_back(id); });
    for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
      if (const ValueId old = graph.previous(value); old != kNone) is_written_[old] = true;
    }
  }
  for (const ValueId output : graph.outputs) is_output_[output] = true;
}

Rewriter::Rewriter(const Graph& old, Assumptions& assumptions)
    : old_(old),
      assumptions_(assumptions),
      graph_{.values = old.values,
             .inputs = old.inputs,
             .numbers = old.numbers,
             .hash = old.hash,
             .structure = old.structure},
      names_(old.values.size()) {
  std::iota(names_.begin(), names_.end(), 0);
  for (Graph::Value& value : graph_.values) value.producer = kNone;
}

std::vector<Use> Rewriter::uses_of(const Node& node) const {
  std::vector<Use> uses(old_.uses_of(node).begin(), old_.uses_of(node).end());
  for (Use& use : uses) {
    if (use.value != kNone) use.value = names_[use.value];
  }
  return uses;
}

void Rewriter::append(Node node, std::span<const Use> uses) {
  node.first_use = static_cast<int32_t>(graph_.uses.size());
  graph_.uses.insert(graph_.uses.end(), uses.begin(), uses.end());
  for (const ValueId value : Graph::outputs_of(node)) {
    graph_.values[value].producer = static_cast<NodeId>(graph_.nodes.size());
  }
  graph_.nodes.push_back(std::move(node));
}

ValueId Rewriter::add_value(int64_t bytes) {
  graph_.values.push_back({.bytes = bytes});
  return static_cast<ValueId>(graph_.values.size()) - 1;
}

NumberId Rewriter::add_constant(int64_t bits) {
  graph_.numbers.push_back(bits);
  assumptions_.changing.push_back(false);
  return static_cast<NumberId>(graph_.numbers.size()) - 1;
}

Graph Rewriter::finish() {
  for (const ValueId output : old_.outputs) graph_.outputs.push_back(names_[output]);
  return std::move(graph_);
}

void count_use(std::string_view rule, int64_t times) {
  if (times > 0) metrics::counter("rule::" + std::string(rule)) += times;
}

const Operator* made_up(const Operator& op) {
  static auto* mutex = new std::mutex;
  static auto* known = new std::map<std::pair<std::string, std::vector<std::string>>, Operator>;
  const std::scoped_lock lock(*mutex);
  return &known->try_emplace({op.name, op.argument_names}, op).first->second;
}

}  // namespace lazuli::plan
