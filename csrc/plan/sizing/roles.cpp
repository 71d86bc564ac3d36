#include "plan/sizing/roles.h"

#include <algorithm>

namespace lazuli::plan {
namespace {

bool is_input(const Graph& graph, const Use& use) {
  return use.value != kNone && graph.values[use.value].producer == kNone;
}

/// Whether the value has readers, and each is one of `ops` and takes it for one of `names`.
bool is_read_only_as(const Graph& graph, const Readers& readers, ValueId value,
                     std::initializer_list<std::string_view> ops,
                     std::initializer_list<std::string_view> names) {
  const auto suits = [&](NodeId id) {
    const Node& node = graph.nodes[id];
    const auto takes = [&](std::string_view name) {
      return node.call->has_tensor(name) &&
             graph.uses_of(node)[node.call->find(name)->value].value == value;
    };
    return std::ranges::count(ops, node.call->op->name) > 0 && std::ranges::any_of(names, takes);
  };
  return !readers.of(value).empty() && std::ranges::all_of(readers.of(value), suits);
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
  if (call.op->family == "copy" && call.has_tensor("src") && is_input(graph, uses[1]) &&
      call.operands[1].dtype == DType::kF32 && is_half(call.operands[0].dtype) &&
      is_read_only_as(graph, readers, node.first_output,
                      {"aten::mm", "aten::addmm", "aten::convolution"}, {"mat2", "weight"})) {
    return Role::kCastsWeights;
  }
  if (call.op->name == "aten::cat" && call.op->overload.empty() && uses.size() == 2 &&
      is_input(graph, uses[0]) && readers.is_output(node.first_output) &&
      !machine.disabled.contains("growing_caches") &&
      is_read_only_as(graph, readers, node.first_output,
                      {"aten::_scaled_dot_product_flash_attention_for_cpu", "aten::bmm"},
                      {"key", "value", "mat2"})) {
    return Role::kGrowsCache;
  }
  return Role::kNone;
}

}  // namespace lazuli::plan
