#include "explain/growth.h"

#include <utility>

namespace lazuli::explain {
namespace {

/// Within one graph a tensor may grow by design, as in a DenseNet, but not as often as this.
constexpr int64_t kEndless = 100;

bool is_cat(const Node& node) { return node.call->op->name == "aten::cat"; }

/// The operand that has this many bytes, if any.
ValueId operand_of_size(const Graph& graph, const Node& node, int64_t bytes) {
  const std::span<const Use> uses = graph.uses_of(node);
  for (size_t i = 0; i < uses.size(); ++i) {
    if (node.call->operands[i].bytes() == bytes) return uses[i].value;
  }
  return kNone;
}

}  // namespace

std::vector<Growth> GrowthWatch::find(const Graph& graph) {
  std::vector<Growth> found;
  for (const Node& node : graph.nodes) {
    if (!is_cat(node)) continue;
    const int64_t bytes = node.call->outputs[0].layout.bytes();
    Record& record = records_[node.source_line];
    if (bytes < record.largest) record.growths = 0;
    if (bytes <= record.largest) continue;
    const ValueId before = operand_of_size(graph, node, std::exchange(record.largest, bytes));
    record.growths = before == kNone ? 0 : record.growths + 1;
    const bool is_from_earlier_step = before != kNone && graph.values[before].producer == kNone;
    if (is_from_earlier_step || record.growths == kEndless)
      found.push_back({node.source_line, std::exchange(record.growths, 0), bytes});
  }
  return found;
}

}  // namespace lazuli::explain
