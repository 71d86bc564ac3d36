#include <algorithm>
#include <unordered_map>

#include "plan/repeats/repeats.h"

namespace lazuli::plan {
namespace {

/// Whether it copies a fixed part of a value into a new storage, which stays as it is.
bool is_cast(const Graph& graph, const Readers& readers, const Node& node,
             const Assumptions& assumptions) {
  const Call& call = *node.call;
  if (call.op->family != "copy" || call.operands.size() != 2) return false;
  const ValueId result = node.first_output;
  return graph.previous(result) == kNone &&
         call.outputs[0].layout.covers(graph.values[result].bytes) &&
         !assumptions.changing[graph.uses_of(node)[1].offset] && !readers.is_written(result) &&
         !readers.is_output(result);
}

}  // namespace

Schedule share_casts(const Schedule& schedule, Assumptions& assumptions) {
  const Graph& graph = schedule.graph;
  const Readers readers(graph);
  ScheduleWriter writer(graph, assumptions);
  for (const Instruction& piece : schedule.instructions) {
    std::unordered_map<Hash, ValueId, Hash::Hasher> casts;
    for (const NodeId id : piece.nodes) {
      const Node& node = graph.nodes[id];
      if (piece.region != kNone && is_cast(graph, readers, node, assumptions)) {
        const Use source = writer.uses_of(node)[1];
        Hash key = node.call->hash;
        key.add(source.value);
        key.add(graph.numbers[source.offset]);
        assumptions.relied_on.push_back(source.offset);
        if (const auto [first, is_first] = casts.emplace(key, node.first_output); !is_first) {
          writer.replace(node.first_output, first->second);
          continue;
        }
      }
      writer.keep(node);
    }
    writer.close(piece);
  }
  return writer.finish_schedule();
}

}  // namespace lazuli::plan
