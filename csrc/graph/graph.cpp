#include "graph/graph.h"

#include <algorithm>
#include <sstream>

#include "support/settings.h"

namespace lazuli {
namespace {

void print_value(std::ostream& out, ValueId value, const Layout& layout) {
  out << (value == kNone ? "%_" : "%" + std::to_string(value)) << '[';
  for (int64_t d = 0; d < layout.rank(); ++d) out << (d > 0 ? "," : "") << layout.sizes[d];
  out << ']';
}

}  // namespace

ValueId Graph::previous(ValueId value) const {
  const NodeId producer = values[value].producer;
  if (producer == kNone) return kNone;
  const Node& node = nodes[producer];
  const int operand = node.call->outputs[value - node.first_output].operand;
  return operand == Output::kFresh ? kNone : uses_of(node)[operand].value;
}

std::vector<NodeId> Graph::needed_for(std::span<const ValueId> roots, bool keep_failures) const {
  std::vector<bool> wanted(values.size());
  for (const ValueId root : roots) wanted[root] = true;
  std::vector<NodeId> needed;
  for (auto id = static_cast<NodeId>(nodes.size()) - 1; id >= 0; --id) {
    const Node& node = nodes[id];
    const bool used = std::ranges::any_of(outputs_of(node), [&](ValueId v) { return wanted[v]; });
    if (!used && !(keep_failures && (node.may_fail || node.call->has_effects))) continue;
    needed.push_back(id);
    for_each_read(node, [&](ValueId v) { wanted[v] = true; });
  }
  std::ranges::reverse(needed);
  return needed;
}

std::string Graph::to_text(std::span<const NodeId> selection) const {
  std::ostringstream out;
  for (const NodeId id : selection) {
    const Node& node = nodes[id];
    const Call& call = *node.call;
    for (const ValueId value : outputs_of(node)) {
      print_value(out, value, call.outputs[value - node.first_output].layout);
      out << ' ';
    }
    out << "= " << call.op->name << '(';
    for (size_t i = 0; i < call.operands.size(); ++i) {
      if (i > 0) out << ", ";
      print_value(out, uses_of(node)[i].value, call.operands[i]);
    }
    out << ')';
    if (node.source_line != nullptr && settings().ir_debug) out << "  # " << *node.source_line;
    out << '\n';
  }
  return out.str();
}

}  // namespace lazuli
