#include "plan/sizing/sizer.h"

#include <algorithm>

#include "plan/fusion/loop_algebra.h"
#include "plan/rules/table.h"
#include "plan/sizing/preparation.h"

namespace lazuli::plan {
namespace {

/// Whether `visit` holds for each value that a node uses or produces.
template <class Visit>
bool all_values(const Graph& graph, const Node& node, Visit visit) {
  return std::ranges::all_of(
             graph.uses_of(node),
             [&](const Use& use) { return use.value == kNone || visit(use.value); }) &&
         std::ranges::all_of(Graph::outputs_of(node), visit);
}

bool has_same_bytes(const Graph& a, const Graph& b, const Node& node) {
  return all_values(a, node, [&](ValueId id) { return a.values[id].bytes == b.values[id].bytes; });
}

bool have_same_ids(const Graph& a, const Graph& b) {
  const auto is_alike = [](const Node& x, const Node& y) {
    return x.call->op == y.call->op && x.first_use == y.first_use &&
           x.first_number == y.first_number && x.first_output == y.first_output;
  };
  return a.uses == b.uses && a.outputs == b.outputs && a.values.size() == b.values.size() &&
         a.numbers.size() == b.numbers.size() && std::ranges::equal(a.nodes, b.nodes, is_alike);
}

}  // namespace

Sizer::Sizer(std::shared_ptr<const Plan> plan, Program& program)
    : plan_(std::move(plan)),
      program_(program),
      graph_(std::make_shared<Graph>(*plan_->program.graph)),
      assumptions_{plan_->target} {
  const Program& model = plan_->program;
  program_ = {.graph = graph_,
              .assumed = model.assumed,
              .first_safe = model.first_safe,
              .head_start = model.head_start};
  program_.instructions.resize(model.instructions.size());
}

bool Sizer::take(const Graph& recorded, NodeId id) {
  using enum Plan::Fate::Kind;
  const Graph& model = *plan_->recorded;
  const Node& node = recorded.nodes[id];
  if (node.call->hash == model.nodes[id].call->hash && has_same_bytes(recorded, model, node) &&
      plan_->fates[id].kind != kTwin) {
    return true;
  }
  const auto [kind, other] = plan_->fates[id];
  if (kind == kRewritten) return false;
  if (kind == kKept) graph_->nodes[other].call = node.call;
  if (kind == kTwin) {
    const Node& first = recorded.nodes[other];
    if (node.call->hash != first.call->hash) return false;
    // The plan has assumed only the offsets of operands that were parts of their storage.
    for (size_t i = 0; i < node.call->operands.size(); ++i) {
      const Use& use = recorded.uses_of(node)[i];
      if (model.nodes[id].call->operands[i].spans(model.values[use.value].bytes) &&
          !node.call->operands[i].spans(recorded.values[use.value].bytes)) {
        return false;
      }
    }
  }
  return all_values(recorded, node, [&](ValueId value) {
    int64_t& bytes = graph_->values[value].bytes;
    if (bytes != recorded.values[value].bytes) bytes = recorded.values[value].bytes;
    return true;
  });
}

bool Sizer::follow(const Graph& recorded) {
  for (; taken_ < std::ssize(recorded.nodes); ++taken_) {
    if (!take(recorded, taken_)) return false;
  }
  while (ready_ < program_.head_start.size() && program_.head_start[ready_].is_in(recorded))
    size_next();
  return true;
}

bool Sizer::finish(const Graph& recorded) { return follow(recorded) && size_rest(recorded); }

bool Sizer::finish_by_rewriting(const Graph& recorded) {
  assumptions_.changing.resize(recorded.numbers.size());
  *graph_ = rewrite(recorded, assumptions_);
  return have_same_ids(*graph_, *plan_->program.graph) && size_rest(recorded);
}

bool Sizer::size_rest(const Graph& recorded) {
  while (ready_ < program_.instructions.size()) size_next();
  program_.assume(assumptions_.relied_on, recorded.numbers.size());
  return plan_->program.fits(recorded) && program_.fits(recorded);
}

bool Sizer::is_unchanged(const Instruction& instruction) const {
  const Graph& model = *plan_->program.graph;
  return std::ranges::all_of(instruction.nodes, [&](NodeId id) {
    const Node& node = graph_->nodes[id];
    return are_equal(*node.call, *model.nodes[id].call) && has_same_bytes(*graph_, model, node);
  });
}

std::optional<Loop> Sizer::loop_again(const Instruction& instruction) {
  std::vector<Loop> stack;
  for (const NodeId id : instruction.merges) {
    std::optional<Loop> loop;
    if (id == kNone) {
      loop = merge(std::move(stack.end()[-2]), std::move(stack.back()));
      stack.resize(stack.size() - 2);
    } else {
      loop = loop_of(*graph_, graph_->nodes[id], assumptions_);
    }
    if (!loop) return std::nullopt;
    stack.push_back(std::move(*loop));
  }
  return pruned(stack.back(), [&](ValueId value) {
    return !std::ranges::binary_search(instruction.last_uses, value);
  });
}

void Sizer::size_next() {
  std::shared_ptr<const Instruction> instruction = plan_->program.instructions[ready_];
  const Instruction* previous = ready_ > 0 ? program_.instructions[ready_ - 1].get() : nullptr;
  if (!is_unchanged(*instruction)) {
    Instruction sized{.nodes = instruction->nodes,
                      .role = instruction->role,
                      .last_uses = instruction->last_uses};
    if (!instruction->merges.empty()) {
      sized.loop = loop_again(*instruction);
      has_lost_loops_ |= !sized.loop && sized.nodes.size() > 1;
    }
    prepare(sized, previous, *graph_, assumptions_.machine);
    instruction = std::make_shared<const Instruction>(std::move(sized));
  }
  program_.run_time += instruction->run_time;
  program_.instructions[ready_++] = std::move(instruction);
}

}  // namespace lazuli::plan
