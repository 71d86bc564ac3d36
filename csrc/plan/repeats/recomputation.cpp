#include <algorithm>
#include <set>

#include "plan/repeats/repeats.h"

namespace lazuli::plan {
namespace {

/// Chooses the nodes of earlier pieces that one piece repeats.
class Recomputation {
 public:
  Recomputation(const Schedule& schedule, const Readers& readers, const Instruction& piece)
      : schedule_(schedule), graph_(schedule.graph), readers_(readers), first_(piece.nodes[0]) {
    std::set<std::pair<NodeId, ValueId>> needed;
    for (const NodeId id : piece.nodes) {
      graph_.for_each_read(graph_.nodes[id], [&](ValueId value) {
        if (producer(value) < first_) needed.emplace(producer(value), value);
      });
    }
    for (const auto& [node, value] : needed) choose(value);
  }

  const std::set<NodeId>& nodes() const { return repeated_; }

 private:
  static constexpr size_t kMostNodes = 16;  ///< for one value
  /// What is smaller, or is read by more pieces, costs less to store than a kernel for each does.
  static constexpr int64_t kLeastBytes = 256 << 10;
  static constexpr size_t kMostPieces = 3;

  NodeId producer(ValueId value) const { return graph_.values[value].producer; }

  const Instruction& instruction_of(NodeId id) const {
    return *std::ranges::lower_bound(schedule_.instructions, id, {},
                                     [](const Instruction& each) { return each.nodes.back(); });
  }

  /// Whether its storage is older than the step.
  bool is_state(ValueId value) const {
    while (graph_.previous(value) != kNone) value = graph_.previous(value);
    return producer(value) == kNone;
  }

  /// Whether a read of it here would keep an earlier piece from writing over it.
  bool is_overwritten(ValueId value) const {
    const auto overwrites = [&](NodeId id) {
      return id < first_ && std::ranges::any_of(
                                Graph::outputs_of(graph_.nodes[id]),
                                [&](ValueId v) { return graph_.previous(v) == value; });
    };
    return is_state(value) && std::ranges::any_of(readers_.of(value), overwrites);
  }

  size_t pieces_reading(ValueId value) const {
    std::set<const Instruction*> pieces;
    for (const NodeId id : readers_.of(value)) pieces.insert(&instruction_of(id));
    return pieces.size();
  }

  bool is_stored(ValueId value) const {
    if (is_state(value) || readers_.is_output(value) || stored_.contains(value) ||
        graph_.values[value].bytes < kLeastBytes || pieces_reading(value) > kMostPieces)
      return true;
    const Node& node = graph_.nodes[producer(value)];
    const auto is_seed = [](const Argument& each) { return each.kind == Argument::Kind::kSeed; };
    const auto needs_it_stored = [&](NodeId id) {
      return is_product(graph_.nodes[id]) || instruction_of(id).region == kNone;
    };
    return !is_fusible(node) || node.call->outputs.size() != 1 ||
           instruction_of(producer(value)).region == kNone ||
           std::ranges::any_of(node.call->arguments, is_seed) ||
           std::ranges::any_of(readers_.of(value), needs_it_stored);
  }

  /// It is computed again if that reads hardly more than loading it would.
  void choose(ValueId wanted) {
    if (is_stored(wanted)) return;
    const NodeId earliest = instruction_of(producer(wanted)).nodes[0];
    std::set<NodeId> nodes;
    std::set<ValueId> sources;
    for (std::vector<ValueId> open{wanted}; !open.empty() && nodes.size() <= kMostNodes;) {
      const ValueId value = open.back();
      open.pop_back();
      if (producer(value) < earliest || is_stored(value)) {
        sources.insert(value);
      } else if (nodes.insert(producer(value)).second) {
        graph_.for_each_read(graph_.nodes[producer(value)], [&](ValueId v) { open.push_back(v); });
      }
    }
    int64_t bytes = 0;
    for (const ValueId source : sources) bytes += graph_.values[source].bytes;
    const int64_t saved = graph_.values[wanted].bytes;
    if (nodes.size() <= kMostNodes && bytes <= saved + saved / 8 &&
        std::ranges::none_of(sources, [&](ValueId value) { return is_overwritten(value); })) {
      repeated_.merge(nodes);
    } else {
      stored_.insert(wanted);
    }
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Readers& readers_;
  NodeId first_;
  std::set<NodeId> repeated_;
  std::set<ValueId> stored_;
};

}  // namespace

Schedule recompute_across_cuts(const Schedule& schedule, Assumptions& assumptions) {
  const Graph& graph = schedule.graph;
  const Readers readers(graph);
  ScheduleWriter writer(graph, assumptions);
  for (const Instruction& piece : schedule.instructions) {
    const std::set<NodeId> repeated = piece.region == kNone
                                          ? std::set<NodeId>()
                                          : Recomputation(schedule, readers, piece).nodes();
    for (const NodeId id : repeated) {
      Node copy = graph.nodes[id];
      const ValueId original = copy.first_output;
      const std::vector<Use> uses = writer.uses_of(copy);
      copy.first_output = writer.add_value(graph.values[original].bytes);
      writer.replace(original, copy.first_output);
      writer.append(std::move(copy), uses);
    }
    for (const NodeId id : piece.nodes) writer.keep(graph.nodes[id]);
    writer.close(piece);
    for (const NodeId id : repeated)
      writer.replace(graph.nodes[id].first_output, graph.nodes[id].first_output);
  }
  return writer.finish_schedule();
}

}  // namespace lazuli::plan
