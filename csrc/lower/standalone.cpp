#include "lower/standalone.h"

#include <algorithm>

#include "ir/cleanup.h"
#include "ir/control.h"
#include "ir/printer.h"
#include "lower/body.h"
#include "lower/op.h"
#include "lower/region.h"
#include "lower/rolling.h"
#include "lower/scope.h"
#include "support/error.h"

namespace lazuli::lower {
namespace {

class ConstantScope : public Scope {
 public:
  ConstantScope(const Graph& graph, const Target& target)
      : Scope(graph, target, /*number_capacity=*/0) {}

  Tensor number(NumberId id) override { return ir::scalar(builder(), DType::kI64, assume(id)); }

  Tensor pick(std::span<const NumberId> ids, const Tensor& index, bool is_real) override {
    const auto is_first = [&](NumberId id) { return assume(id) == assume(ids[0]); };
    if (std::ranges::all_of(ids, is_first)) return Scope::pick(ids, {}, is_real);
    Tensors table;
    for (const NumberId& id : ids) table.push_back(ir::flatten(Scope::pick({&id, 1}, {}, is_real)));
    return ir::row_at(ir::concatenate(table, 0), index);
  }
};

Target constants_of(const Graph& graph) {
  return {Machine::current(), std::vector<bool>(graph.numbers.size())};
}

bool is_idle(const Node& node) {
  return std::ranges::all_of(node.call->outputs,
                             [](const Output& output) { return output.layout.numel() == 0; });
}

void check_is_plain(const Layout& layout) {
  if (!is_real(layout.dtype) || layout.conjugate || layout.negative) {
    throw Unsupported("StableHLO is not written for complex, quantized or 8-bit float tensors");
  }
}

void lower_or_refuse(Scope& scope, const Node& node) {
  if (const std::string why = standalone_obstacle(scope.graph(), node); !why.empty()) {
    const std::string place = node.source_line != nullptr ? " at " + *node.source_line : "";
    throw Unsupported(concat(node.call->op->name, place, " cannot be written as StableHLO: ", why));
  }
  if (!is_idle(node)) lower_node(scope, node);
}

}  // namespace

std::string standalone_obstacle(const Graph& graph, const Node& node) {
  if (is_idle(node)) return {};
  return obstacle(graph, node, constants_of(graph)).value_or("");
}

Standalone lower_standalone(Graph graph, const std::vector<View>& arguments,
                            const std::vector<View>& results, bool keep_checks) {
  std::vector<Use> uses;
  std::vector<ValueId> roots;
  for (const View& result : results) {
    uses.push_back({.value = result.value, .offset = static_cast<NumberId>(graph.numbers.size())});
    graph.numbers.push_back(result.offset);
    if (result.value != kNone) roots.push_back(result.value);
  }

  const Target target = constants_of(graph);
  for (Node& node : graph.nodes) node.may_fail &= keep_checks;
  graph.outputs = roots;
  if (std::optional<Graph> rolled = roll(graph, &target)) {
    graph = std::move(*rolled);
    roots = graph.outputs;
    auto root = roots.begin();
    for (Use& use : uses) use.value = use.value == kNone ? kNone : *root++;
  }
  ConstantScope scope(graph, target);
  for (const View& argument : arguments) {
    const Layout& layout = argument.layout;
    check_is_plain(layout);
    const Tensor x = scope.builder().argument({layout.dtype, layout.sizes});
    if (argument.value != kNone) scope.define(argument.value, layout, x);
  }
  for (const NodeId id : graph.needed_for(roots, keep_checks))
    lower_or_refuse(scope, graph.nodes[id]);

  Tensors returned;
  for (size_t i = 0; i < results.size(); ++i) {
    check_is_plain(results[i].layout);
    returned.push_back(scope.read(uses[i], results[i].layout));
  }
  const bool has_checks = keep_checks && scope.requirement();
  if (has_checks) returned.push_back(scope.requirement());
  ir::Function function = scope.builder().finish(returned);
  ir::clean_up(function);
  return {ir::to_stablehlo(function, ir::Reader::kPerson), has_checks};
}

}  // namespace lazuli::lower
