#include "plan/sizing/preparation.h"

#include <algorithm>
#include "lower/registry.h"
#include "plan/base/cost.h"
#include "plan/sizing/memory.h"

namespace lazuli::plan {
namespace {

/// Whether `previous` is a product that can run the loop on each tile that it finishes.
bool can_follow_tiles(const Loop& loop, const Instruction& previous, const Graph& graph) {
  const Node& product = graph.nodes[previous.nodes[0]];
  if (!previous.kernel || previous.loop || !kernels::takes_epilogue(*product.call)) return false;
  const ValueId result = product.first_output;
  const auto is_in_step = [&](const Loop::Access& load) {
    const Layout seen{load.dtype, byte_size(load.dtype), loop.sizes, load.strides};
    return load.value != result ||
           (load.dtype == product.call->outputs[0].layout.dtype && load.low.empty() &&
            seen.is_contiguous() && seen.bytes() == graph.values[result].bytes);
  };
  const auto is_elementwise = [&](const Loop::Store& store) {
    return store.divisor == 0 && store.base == kNone;
  };
  // An update of older tensors, as by an optimizer, is bound by memory, and streams better alone.
  const auto updates = [&](const Loop::Store& store) {
    return store.donor != kNone && graph.values[store.donor].producer == kNone;
  };
  return std::ranges::none_of(loop.stores, updates) && loop.row == 1 &&
         std::ranges::count(loop.loads, result, &Loop::Access::value) > 0 &&
         std::ranges::all_of(loop.loads, is_in_step) &&
         std::ranges::all_of(loop.stores, is_elementwise);
}

std::optional<kernels::Packing> packing_of_cast(const Graph& graph, const Node& node) {
  const Layout &from = node.call->operands[1], &to = node.call->operands[0];
  if (from.sizes != to.sizes || from.negative || !to.covers(graph.values[node.first_output].bytes))
    return std::nullopt;
  return {{{from, to}, 1}};
}

bool is_worth_keeping(const kernels::Packing& packing, const Graph& graph, const Node& node) {
  constexpr int64_t kSmallest = 16 << 10;  // bytes
  const ValueId weights = graph.uses_of(node)[packing.operand].value;
  return weights != kNone && graph.values[weights].producer == kNone &&
         graph.values[weights].bytes >= kSmallest &&
         node.call->operands[packing.operand].covers(graph.values[weights].bytes);
}

}  // namespace

void prepare(Instruction& instruction, const Instruction* previous, const Graph& graph,
             const Machine& machine, bool with_kernels) {
  const Node& node = graph.nodes[instruction.nodes[0]];
  const Call& first = *node.call;
  // A kernel keeps a row in registers, and so beats a loop that has nothing else to do.
  if (with_kernels && instruction.region == kNone && instruction.nodes.size() == 1 &&
      (!instruction.loop || instruction.loop->row > 1)) {
    instruction.kernel = kernels::prepare(first, machine, &instruction.packing);
    if (instruction.kernel) instruction.loop.reset();
  }
  if (instruction.role == Instruction::Role::kCastsWeights)
    instruction.packing = packing_of_cast(graph, node);
  if (instruction.packing && (machine.has_device_memory || machine.disabled.contains("packing") ||
                              !is_worth_keeping(*instruction.packing, graph, node))) {
    instruction.packing.reset();
  }
  if (instruction.loop) {
    find_donors(graph, instruction);
    instruction.loop->is_epilogue = previous != nullptr &&
                                    !machine.disabled.contains("epilogues") &&
                                    can_follow_tiles(*instruction.loop, *previous, graph);
    // A product that runs out of memory halfway is repeated, and its epilogue with it.
    for (Loop::Store& store : instruction.loop->stores) {
      if (instruction.loop->is_epilogue &&
          store.donor != graph.nodes[previous->nodes[0]].first_output)
        store.donor = kNone;
    }
    instruction.kernel = kernels::prepare(*instruction.loop, machine);
  }
  instruction.run_time = cost::instruction(graph, instruction);
  if (instruction.region != kNone) {
    instruction.wants_threads = instruction.run_time > cost::kWorthXlaThreads;
  } else if (!instruction.kernel) {
    // The cost model knows nothing of an op that has no lowering.
    instruction.wants_threads = instruction.run_time > cost::worth_aten_threads(machine.threads) ||
                                !lower::has_lowering(*first.op);
  }
}

}  // namespace lazuli::plan
