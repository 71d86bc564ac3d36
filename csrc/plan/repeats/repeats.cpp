#include "plan/repeats/repeats.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "lower/registry.h"

namespace lazuli::plan {
namespace {

/// Cutting has to spare the compiler so many nodes, some seconds' worth, and a third of all.
constexpr size_t kLeastSaving = 1024;

std::vector<NodeId> nodes_between(NodeId begin, NodeId end) {
  std::vector<NodeId> nodes(end - begin);
  std::iota(nodes.begin(), nodes.end(), begin);
  return nodes;
}

/// Nodes with equal keys lower alike, as far as can be told without their neighbours.
std::vector<Hash> keys_of_nodes(const Graph& graph, const Assumptions& assumptions) {
  std::vector<Hash> keys;
  for (const Node& node : graph.nodes) {
    Hash& key = keys.emplace_back(node.call->hash);
    key.add(static_cast<uint64_t>(node.precision) * 2 + static_cast<uint64_t>(node.may_fail));
    for (const Use& use : graph.uses_of(node)) {
      key.add(assumptions.changing[use.offset] ? -1 : graph.numbers[use.offset]);
      key.add(use.value == kNone ? 0 : graph.values[use.value].bytes);
    }
  }
  return keys;
}

size_t nodes_saved(std::span<const Instruction> instructions, std::span<const Hash> keys) {
  std::unordered_set<Hash, Hash::Hasher> known;
  size_t saved = 0;
  for (const Instruction& instruction : instructions) {
    Hash key;
    for (const NodeId id : instruction.nodes) key.add(keys[id]);
    if (instruction.region != kNone && !known.insert(key).second) saved += instruction.nodes.size();
  }
  return saved;
}

bool has_checks(const Graph& graph, const Instruction& instruction) {
  return std::ranges::any_of(instruction.nodes,
                             [&](NodeId id) { return graph.nodes[id].may_fail; });
}

/// In a step with a collective or an op on the host, the host waits for each region with checks.
bool waits_in_each_layer(const Schedule& cut, const Graph& graph,
                         std::span<const Instruction> uncut) {
  constexpr int64_t kTolerated = 2;  // The embeddings, the loss and their gradients come apart.
  const auto checked = [](const Graph& of, std::span<const Instruction> instructions) {
    return std::ranges::count_if(instructions,
                                 [&](const Instruction& each) { return has_checks(of, each); });
  };
  return std::ranges::count(uncut, kNone, &Instruction::region) > 0 &&
         checked(cut.graph, cut.instructions) > checked(graph, uncut) + kTolerated;
}

/// An input has to outlast the last check, so an earlier instruction that writes it needs memory
/// for the new value, as for a cache that each layer writes at an index.
int64_t bytes_written_before_checks(const Graph& graph, std::span<const Instruction> instructions) {
  int64_t written = 0, before_checks = 0;
  for (const Instruction& instruction : instructions) {
    if (has_checks(graph, instruction)) before_checks = written;
    for (const NodeId id : instruction.nodes) {
      for (const ValueId value : Graph::outputs_of(graph.nodes[id])) {
        const ValueId old = graph.previous(value);
        if (old != kNone && graph.values[old].producer == kNone) written += graph.values[old].bytes;
      }
    }
  }
  return before_checks;
}

bool takes_more_memory(const Schedule& cut, const Graph& graph,
                       std::span<const Instruction> uncut) {
  constexpr int64_t kTolerated = 32;  // as a part of all inputs
  int64_t inputs = 0;
  for (const ValueId input : graph.inputs) inputs += graph.values[input].bytes;
  return bytes_written_before_checks(cut.graph, cut.instructions) >
         bytes_written_before_checks(graph, uncut) + inputs / kTolerated;
}

}  // namespace

bool is_fusible(const Node& node) {
  const Operator& op = *node.call->op;
  return lower::has_lowering(op) && !lower::definition_of(op).is(lower::kLibrary) && !node.may_fail;
}

bool is_product(const Node& node) {
  return lower::definition_of(*node.call->op).multiply_adds != nullptr;
}

void ScheduleWriter::close(const Instruction& model) {
  instructions_.push_back({.nodes = nodes_between(closed_, node_count()), .region = model.region});
  closed_ = node_count();
}

std::optional<Schedule> cut_at_repeats(const Graph& graph,
                                       std::span<const Instruction> instructions,
                                       Assumptions& assumptions) {
  // What a launch and a cut cost is known only for NVIDIA's compiler, and the CPU stands in for it.
  if (!assumptions.machine.cuts_repeats || assumptions.machine.platform == Platform::kOther ||
      graph.nodes.size() < kLeastSaving)
    return std::nullopt;
  Schedule schedule =
      order_by_result(split_optimizers(graph, instructions, assumptions), assumptions);
  const std::vector<Hash> keys = keys_of_nodes(schedule.graph, assumptions);
  std::vector<Instruction> pieces;
  for (const Instruction& whole : schedule.instructions) {
    const NodeId end = whole.nodes.back() + 1;
    std::vector<NodeId> cuts = find_pieces(schedule.graph, keys, whole.nodes.front(), end);
    cuts.push_back(end);
    for (size_t i = 0; i + 1 < cuts.size(); ++i)
      pieces.push_back({.nodes = nodes_between(cuts[i], cuts[i + 1]), .region = whole.region});
  }
  const size_t saved = nodes_saved(pieces, keys);
  const size_t saved_anyway = nodes_saved(schedule.instructions, keys);
  const size_t cuts = pieces.size() - instructions.size();
  schedule.instructions = std::move(pieces);
  if (saved < saved_anyway + std::max(kLeastSaving, keys.size() / 3) ||
      takes_more_memory(schedule, graph, instructions) ||
      waits_in_each_layer(schedule, graph, instructions))
    return std::nullopt;
  count_use("repeats", static_cast<int64_t>(cuts));
  return recompute_across_cuts(share_casts(schedule, assumptions), assumptions);
}

}  // namespace lazuli::plan
