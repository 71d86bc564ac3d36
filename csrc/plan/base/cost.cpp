#include "plan/base/cost.h"

#include <algorithm>
#include <set>

#include "lower/registry.h"

namespace lazuli::plan::cost {
namespace {

constexpr double kCall = 3e-6;
/// A launch takes about 5 us. The rest is the gain below which a region is not worth compiling.
constexpr double kLaunch = 25e-6;
constexpr double kLoopStart = 1e-6;
constexpr double kTermsPerSecond = 25e9;
constexpr double kBuffer = 1e-6;
constexpr double kBytesPerSecond = 30e9;
constexpr double kFlopsPerSecond = 80e9;

}  // namespace

double aten_call(const Node& node) {
  const Call& call = *node.call;
  int64_t bytes = 0;
  for (const Layout& layout : call.operands) {
    bytes += std::min(layout.numel(), layout.span()) * layout.item_size;
  }
  for (const Output& output : call.outputs) bytes += output.layout.bytes();
  const lower::Definition& definition = lower::definition_of(*call.op);
  if (definition.bytes_moved != nullptr) bytes = definition.bytes_moved(call);
  const bool multiplies = definition.multiply_adds != nullptr && !call.outputs.empty();
  const double arithmetic = multiplies ? 2 * definition.multiply_adds(call) / kFlopsPerSecond : 0;
  return kCall + static_cast<double>(bytes) / kBytesPerSecond + arithmetic;
}

double instruction(const Graph& graph, const Instruction& instruction) {
  if (!instruction.loop) {
    double time = 0;
    for (const NodeId id : instruction.nodes) time += aten_call(graph.nodes[id]);
    return time;
  }
  const Loop& loop = *instruction.loop;
  const int64_t size = element_count(loop.sizes);
  std::set<ValueId> values;
  for (const Loop::Access& load : loop.loads) values.insert(load.value);
  for (const Loop::Store& store : loop.stores) values.insert(store.to.value);
  values.erase(kNone);
  int64_t bytes = 0;
  for (const ValueId value : values) bytes += std::min(graph.values[value].bytes, 4 * size);
  return kLoopStart +
         std::max(static_cast<double>(bytes) / kBytesPerSecond,
                  static_cast<double>(size * std::ssize(loop.terms)) / kTermsPerSecond);
}

double region(const Graph& graph, const Readers& readers, std::span<const NodeId> nodes,
              const Machine& machine) {
  const auto is_inside = [&](NodeId id) { return std::ranges::binary_search(nodes, id); };
  // XLA makes one pass for each value that it stores, and reads its sources again in each.
  const auto is_stored = [&](ValueId value) {
    const NodeId reader = readers.only(value);
    return reader == kNone || !is_inside(reader) || !is_inside(graph.values[value].producer);
  };
  std::set<ValueId> buffers;
  int64_t bytes = 0;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    const auto moves = [&](ValueId value, const Layout& layout) {
      if (value == kNone || !is_stored(value)) return;
      if (buffers.insert(value).second || !is_inside(graph.values[value].producer) ||
          layout.spans(graph.values[value].bytes)) {
        bytes += std::min(layout.numel(), layout.span()) * layout.item_size;
      }
    };
    for (size_t i = 0; i < node.call->operands.size(); ++i) {
      if (graph.uses_of(node)[i].reads) moves(graph.uses_of(node)[i].value, node.call->operands[i]);
    }
    for (const ValueId value : Graph::outputs_of(node))
      moves(value, node.call->outputs[value - node.first_output].layout);
  }
  const double time = static_cast<double>(bytes) / kBytesPerSecond;
  const double on_one_core =
      std::min(time * std::max(machine.threads - 1, 1), kWorthXlaThreads / 2);
  return kLaunch + static_cast<double>(buffers.size()) * kBuffer + time + on_one_core;
}

double copy(int64_t bytes) { return 2 * static_cast<double>(bytes) / kBytesPerSecond; }

double compile(size_t nodes) { return 40e-3 + static_cast<double>(nodes) * 4e-3; }

}  // namespace lazuli::plan::cost
