#include "explain/growth.h"

#include <algorithm>
#include <utility>

namespace lazuli::explain {
namespace {

/// Within one graph a tensor may grow by design, as in a DenseNet, but not as often as this.
constexpr int64_t kEndless = 100;

bool is_cat(const Node& node) { return node.call->op->name == "aten::cat"; }

/// By value, whether it stems from a `cat`.
std::vector<bool> trace_cats(const Graph& graph, const std::function<bool&(ValueId)>& note) {
  std::vector<bool> stems(graph.values.size());
  for (const ValueId input : graph.inputs) stems[input] = note(input);
  for (const Node& node : graph.nodes) {
    for (const ValueId value : Graph::outputs_of(node)) {
      stems[value] = is_cat(node);
      graph.for_each_read(node, [&](ValueId read) {
        if (stems[read] && graph.values[read].bytes == graph.values[value].bytes)
          stems[value] = true;
      });
    }
  }
  for (const ValueId output : graph.outputs) note(output) = stems[output];
  return stems;
}

/// The operand that has this many bytes and is among `candidates`, if any.
ValueId operand_of_size(const Graph& graph, const Node& node, int64_t bytes,
                        const std::vector<bool>& candidates) {
  const std::span<const Use> uses = graph.uses_of(node);
  for (size_t i = 0; i < uses.size(); ++i) {
    const ValueId value = uses[i].value;
    if (node.call->operands[i].bytes() == bytes && value != kNone && candidates[value])
      return value;
  }
  return kNone;
}

}  // namespace

std::vector<Growth> GrowthWatch::find(const Graph& graph,
                                      const std::function<bool&(ValueId)>& note) {
  if (std::ranges::none_of(graph.nodes, is_cat)) return {};
  const std::vector<bool> stems = trace_cats(graph, note);
  std::vector<Growth> found;
  for (const Node& node : graph.nodes) {
    if (!is_cat(node)) continue;
    const int64_t bytes = node.call->outputs[0].layout.bytes();
    Record& record = records_[node.source_line];
    if (bytes < record.largest) record.growths = 0;
    if (bytes <= record.largest) continue;
    const ValueId before =
        operand_of_size(graph, node, std::exchange(record.largest, bytes), stems);
    record.growths = before == kNone ? 0 : record.growths + 1;
    const bool is_from_earlier_step = before != kNone && graph.values[before].producer == kNone;
    if (is_from_earlier_step || record.growths == kEndless)
      found.push_back({node.source_line, std::exchange(record.growths, 0), bytes});
  }
  return found;
}

}  // namespace lazuli::explain
