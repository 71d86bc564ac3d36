#include "plan/sizing/roles.h"

#include <algorithm>

namespace lazuli::plan {
namespace {

constexpr std::string_view kAttention = "aten::_scaled_dot_product_flash_attention_for_cpu";

bool is_there(const Use& use) { return use.value != kNone; }

bool is_input(const Graph& graph, const Use& use) {
  return is_there(use) && graph.values[use.value].producer == kNone;
}

using Names = std::initializer_list<std::string_view>;

/// Whether the node is one of `ops`, and takes the value for nothing but some of `names`.
bool reads_as(const Graph& graph, const Node& node, ValueId value, Names ops, Names names) {
  const auto takes = [&](std::string_view name) {
    return node.call->has_tensor(name) &&
           graph.uses_of(node)[node.call->find(name)->value].value == value;
  };
  return std::ranges::count(ops, node.call->op->name) > 0 &&
         std::ranges::count_if(names, takes) ==
             std::ranges::count(graph.uses_of(node), value, &Use::value);
}

/// Whether the value has readers, and each does so.
bool is_read_only_as(const Graph& graph, const Readers& readers, ValueId value, Names ops,
                     Names names) {
  const auto suits = [&](NodeId id) { return reads_as(graph, graph.nodes[id], value, ops, names); };
  return !readers.of(value).empty() && std::ranges::all_of(readers.of(value), suits);
}

bool is_copy(const Call& call) { return call.op->family == "copy" && call.has_tensor("src"); }

bool reorders(const Graph& graph, const Node& node) {
  return node.call->op->name == "aten::index_select" && node.call->op->overload.empty() &&
         node.call->find("dim")->value == 0 && std::ranges::all_of(graph.uses_of(node), is_there);
}

bool repeats_heads(const Graph& graph, const Readers& readers, const Node& node) {
  const Call& call = *node.call;
  return (call.op->family == "clone" || is_copy(call)) && call.operands.back().rank() == 5 &&
         is_there(graph.uses_of(node).back()) && !readers.is_output(node.first_output) &&
         is_read_only_as(graph, readers, node.first_output, {kAttention}, {"key", "value"});
}

bool grows_cache(const Graph& graph, const Readers& readers, const Node& node) {
  const std::span<const Use> uses = graph.uses_of(node);
  if (node.call->op->name != "aten::cat" || !node.call->op->overload.empty() || uses.size() != 2 ||
      !is_there(uses[0])) {
    return false;
  }
  const NodeId maker = graph.values[uses[0].value].producer;
  bool is_kept = readers.is_output(node.first_output), is_attended = false;
  for (const NodeId id : readers.of(node.first_output)) {
    const Node& reader = graph.nodes[id];
    if (reorders(graph, reader)) {
      is_kept |= readers.is_output(reader.first_output);
    } else if (repeats_heads(graph, readers, reader) ||
               reads_as(graph, reader, node.first_output, {kAttention, "aten::bmm"},
                        {"key", "value", "mat2"})) {
      is_attended = true;
    } else {
      return false;
    }
  }
  return is_kept && is_attended && (maker == kNone || reorders(graph, graph.nodes[maker]));
}

}  // namespace

Instruction::Role role_of(const Instruction& instruction, const Graph& graph,
                          const Readers& readers, const Machine& machine) {
  using Role = Instruction::Role;
  if (instruction.region != kNone || instruction.nodes.size() != 1 || machine.has_device_memory)
    return Role::kNone;
  const Node& node = graph.nodes[instruction.nodes[0]];
  const Call& call = *node.call;
  const std::span<const Use> uses = graph.uses_of(node);
  if (is_copy(call) && is_input(graph, uses[1]) && call.operands[1].dtype == DType::kF32 &&
      is_half(call.operands[0].dtype) &&
      is_read_only_as(graph, readers, node.first_output,
                      {"aten::mm", "aten::addmm", "aten::convolution"}, {"mat2", "weight"})) {
    return Role::kCastsWeights;
  }
  if (!machine.disabled.contains("shared_heads") && repeats_heads(graph, readers, node))
    return Role::kRepeatsHeads;
  if (machine.disabled.contains("growing_caches")) return Role::kNone;
  if (grows_cache(graph, readers, node)) return Role::kGrowsCache;
  return reorders(graph, node) ? Role::kReordersCache : Role::kNone;
}

}  // namespace lazuli::plan
