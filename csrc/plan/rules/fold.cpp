#include "plan/rules/fold.h"

#include <algorithm>
#include <bit>

#include "kernels/kernels.h"

namespace lazuli::plan {
namespace {

/// Whether `next` finishes the fold's result element by element, from what exists before node
/// `here`.
bool only_finishes(const Fold& fold, const Readers& readers, NodeId here) {
  const Graph& graph = *fold.graph;
  const Node& next = *fold.next;
  const Layout& seen = next.call->operands[fold.operand];
  const auto is_ready = [&](const Use& use) {
    return (use.reads && use.value == fold.result) ||
           (use.value != kNone && graph.values[use.value].producer < here);
  };
  const auto is_unused = [&](ValueId value) {
    return value == next.first_output || readers.is_unused(value);
  };
  const int64_t bytes = graph.values[fold.result].bytes;
  return !next.call->outputs.empty() && next.call->outputs[0].layout == seen &&
         math_type(seen.dtype) == DType::kF32 && seen.dtype == fold.call.operands[0].dtype &&
         !seen.negative && seen.covers(bytes) && graph.values[next.first_output].bytes == bytes &&
         std::ranges::all_of(graph.uses_of(next), is_ready) &&
         std::ranges::all_of(Graph::outputs_of(next), is_unused);
}

}  // namespace

std::optional<double> Fold::known(std::string_view name) {
  const Argument& argument = *next->call->find(name);
  const NumberId id = next->first_number + static_cast<NumberId>(argument.value);
  if (argument.kind != Argument::Kind::kNumber || assumptions->changing[id]) return std::nullopt;
  assumed.push_back(id);
  const int64_t bits = graph->numbers[id];
  return is_float(argument.dtype) ? std::bit_cast<double>(bits) : static_cast<double>(bits);
}

void Fold::add(const std::string& name, const Argument& argument) {
  Operator op = *call.op;
  op.is_fused = true;
  op.argument_names.push_back(name);
  call.op = made_up(op);
  call.arguments.push_back(argument);
}

void Fold::add_operand(const std::string& name, int64_t index, const Layout& layout) {
  add(name, {.kind = Argument::Kind::kTensor, .value = std::ssize(uses)});
  uses.push_back(rewriter->uses_of(*next)[index]);
  call.operands.push_back(layout);
}

void Fold::add_number(const std::string& name, const Argument& of_next) {
  const int64_t index = next->first_number + of_next.value - node.first_number;
  add(name, {.kind = Argument::Kind::kNumber, .dtype = of_next.dtype, .value = index});
}

void Fold::add_constant(const std::string& name, double value) {
  const int64_t index = rewriter->add_constant(std::bit_cast<int64_t>(value)) - node.first_number;
  add(name, {.kind = Argument::Kind::kNumber, .dtype = DType::kF64, .value = index});
}

void Fold::rename(const std::string& name) {
  Operator op = *call.op;
  op.name = name;
  op.is_fused = true;
  call.op = made_up(op);
}

Graph fold_into_kernels(const Graph& graph, Assumptions& assumptions,
                        std::span<const FoldRule> rules) {
  const Readers readers(graph);
  Rewriter rewriter(graph, assumptions);
  std::vector<bool> is_folded(graph.nodes.size());

  const auto attempt = [&](const FoldRule& rule, Fold& fold, NodeId here) {
    const NodeId id = readers.only(fold.result);
    if (id == kNone || is_folded[id]) return;
    Fold larger = fold;
    larger.next = &graph.nodes[id];
    const auto uses = graph.uses_of(*larger.next);
    const auto reads_result = [&](const Use& use) { return use.reads && use.value == fold.result; };
    larger.operand = std::ranges::find_if(uses, reads_result) - uses.begin();
    if (!only_finishes(larger, readers, here) || !rule.apply(larger) ||
        !kernels::prepare(larger.call, assumptions.machine)) {
      return;
    }
    fold = std::move(larger);
    fold.result = fold.next->first_output;
    is_folded[id] = true;
    count_use(rule.name);
  };

  for (NodeId here = 0; here < std::ssize(graph.nodes); ++here) {
    if (is_folded[here]) continue;
    const Node& node = graph.nodes[here];
    const auto suits = [&](const FoldRule& rule) {
      return std::ranges::count(rule.into, node.call->op->name) > 0 &&
             node.call->op->overload.empty() && assumptions.allows(rule.name);
    };
    if (std::ranges::none_of(rules, suits)) {
      rewriter.keep(node);
      continue;
    }
    const ValueId result = node.first_output + node.call->results[0];
    Fold fold{&graph, &rewriter, &assumptions, node, *node.call, rewriter.uses_of(node), result};
    fold.call.prepared = nullptr;
    for (const FoldRule& rule : rules) {
      if (suits(rule)) attempt(rule, fold, here);
    }
    if (fold.result != result) fold.node.call = std::make_shared<const Call>(std::move(fold.call));
    rewriter.append(fold.node, fold.uses);
    rewriter.replace(fold.result, result);
    rewriter.value(result).recorded_as = graph.values[fold.result].recorded_as;
    rewriter.value(result).is_channels_last = graph.values[fold.result].is_channels_last;
    assumptions.rely_on(fold.assumed);
  }
  return rewriter.finish();
}

}  // namespace lazuli::plan
