#include <algorithm>
#include <unordered_map>

#include "lower/registry.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

constexpr int64_t kSmallBytes = 64 << 10;
constexpr NodeId kNear = 8;

/// The offsets and scalars on which a node's results depend.
std::vector<NumberId> numbers_of(const Graph& graph, const Node& node) {
  std::vector<NumberId> ids;
  for (size_t i = 0; i < node.call->operands.size(); ++i) {
    const Use& use = graph.uses_of(node)[i];
    if (!node.call->operands[i].spans(graph.values[use.value].bytes)) ids.push_back(use.offset);
  }
  for (int i = 0; i < node.call->number_count; ++i) ids.push_back(node.first_number + i);
  return ids;
}

/// An op with a lowering is a function of its arguments, and of nothing else. A result that is
/// written later stays apart: the op that writes it might read its twin.
bool is_shareable(const Graph& graph, const Readers& readers, const Node& node) {
  const Call& call = *node.call;
  const auto is_fresh = [](const Output& output) { return output.operand == Output::kFresh; };
  return !node.may_fail && !call.has_effects && call.op->name.starts_with("aten::") &&
         lower::has_lowering(*call.op) && std::ranges::all_of(call.outputs, is_fresh) &&
         std::ranges::none_of(Graph::outputs_of(node),
                              [&](ValueId value) { return readers.is_written(value); }) &&
         std::ranges::none_of(graph.uses_of(node),
                              [](const Use& use) { return use.value == kNone; });
}

}  // namespace

Graph remove_dead_work(const Graph& graph, Assumptions& assumptions) {
  Rewriter rewriter(graph, assumptions);
  for (const NodeId id : graph.needed_for(graph.outputs, /*keep_failures=*/true))
    rewriter.keep(graph.nodes[id]);
  return rewriter.finish();
}

Rewritten remove_repeated_work(const Graph& graph, Assumptions& assumptions) {
  const Readers readers(graph);
  Rewriter rewriter(graph, assumptions);
  std::unordered_map<Hash, NodeId, Hash::Hasher> seen;
  int64_t merged = 0;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const bool may_share = is_shareable(graph, readers, node);
    const std::vector<NumberId> numbers =
        may_share ? numbers_of(graph, node) : std::vector<NumberId>();
    if (!may_share ||
        std::ranges::any_of(numbers, [&](NumberId n) { return assumptions.changing[n]; })) {
      rewriter.keep(node);
      continue;
    }
    Hash key = node.call->hash;
    for (const Use& use : rewriter.uses_of(node)) key.add(use.value);
    for (const NumberId number : numbers) key.add(graph.numbers[number]);
    NodeId& first = seen.try_emplace(key, id).first->second;
    const auto twin = [&](ValueId value) {
      return graph.nodes[first].first_output + value - node.first_output;
    };
    const auto costs_no_memory = [&](ValueId value) {
      const std::vector<NodeId>& users = readers.of(twin(value));
      return !readers.is_output(value) &&
             (graph.values[value].bytes <= kSmallBytes || readers.is_output(twin(value)) ||
              (!users.empty() && users.back() + kNear >= id));
    };
    if (first == id || !std::ranges::all_of(Graph::outputs_of(node), costs_no_memory)) {
      first = id;
      rewriter.keep(node);
      continue;
    }
    assumptions.rely_on(numbers);
    assumptions.rely_on(numbers_of(graph, graph.nodes[first]));
    for (const ValueId value : Graph::outputs_of(node)) rewriter.replace(value, twin(value));
    assumptions.twins.emplace_back(node.recorded_as, graph.nodes[first].recorded_as);
    ++merged;
  }
  return {rewriter.finish(), merged};
}

}  // namespace lazuli::plan
