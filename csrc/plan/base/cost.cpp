#include "plan/base/cost.h"

#include <algorithm>
#include <set>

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

const Layout& operand(const Call& call, std::string_view name) {
  return call.operands[call.find(name)->value];
}

bool has_tensor(const Call& call, std::string_view name) {
  const Argument* found = call.find(name);
  return found != nullptr && found->kind == Argument::Kind::kTensor;
}

/// These touch a few rows of a table, or of a cache.
bool is_lookup(const Call& call) {
  const std::string& family = call.op->family;
  return family == "embedding" || family == "index" || family == "index_select" ||
         family == "index_copy";
}

const Layout& looked_up(const Call& call) {
  return call.op->family == "index_copy" ? operand(call, "source") : call.outputs[0].layout;
}

double multiply_adds(const Call& call) {
  const auto count = [](const Layout& layout) { return static_cast<double>(layout.numel()); };
  const auto size = [](const Layout& layout, int64_t dim) {
    return static_cast<double>(
        std::max<int64_t>(layout.sizes[(dim + layout.rank()) % layout.rank()], 1));
  };
  const std::string& name = call.op->name;
  for (const char* right : {"mat2", "batch2"}) {
    if (has_tensor(call, right))
      return count(call.outputs[0].layout) * size(operand(call, right), -2);
  }
  if (name.starts_with("lazuli::lstm_steps")) {
    return count(operand(call, has_tensor(call, "gates") ? "gates" : "inputs")) *
           size(operand(call, "weight"), 1);
  }
  if (name == "aten::convolution" || name == "aten::convolution_backward") {
    const bool forward = name == "aten::convolution";
    const Layout& result = forward ? call.outputs[0].layout : operand(call, "grad_output");
    const Layout& weight = operand(call, "weight");
    return (forward ? 1 : 2) * count(result) * count(weight) / size(weight, 0);
  }
  if (has_tensor(call, "query") && has_tensor(call, "key")) {
    const double products = has_tensor(call, "grad_out") ? 5 : 2;
    return products * count(operand(call, "query")) * size(operand(call, "key"), -2);
  }
  return 0;
}

}  // namespace

double aten_call(const Node& node) {
  const Call& call = *node.call;
  int64_t bytes = 0;
  for (const Layout& layout : call.operands) {
    bytes += std::min(layout.numel(), layout.span()) * layout.item_size;
  }
  for (const Output& output : call.outputs) bytes += output.layout.bytes();
  if (is_lookup(call)) bytes = 2 * looked_up(call).bytes();
  const double arithmetic = call.outputs.empty() ? 0 : 2 * multiply_adds(call) / kFlopsPerSecond;
  return kCall + static_cast<double>(bytes) / kBytesPerSecond + arithmetic;
}

double step(const Graph& graph, const Step& step) {
  if (!step.loop) {
    double time = 0;
    for (const NodeId id : step.nodes) time += aten_call(graph.nodes[id]);
    return time;
  }
  const Loop& loop = *step.loop;
  const int64_t size = element_count(loop.sizes);
  std::set<ValueId> values;
  for (const Loop::Access& load : loop.loads) values.insert(load.value);
  for (const Loop::Store& store : loop.stores) values.insert(store.to.value);
  int64_t bytes = 0;
  for (const ValueId value : values) bytes += std::min(graph.values[value].bytes, 4 * size);
  return kLoopStart +
         std::max(static_cast<double>(bytes) / kBytesPerSecond,
                  static_cast<double>(size * std::ssize(loop.terms)) / kTermsPerSecond);
}

double region(const Graph& graph, const Readers& readers, std::span<const NodeId> nodes) {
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
  const double on_one_core = std::min(time, kWorthXlaThreads / 2);
  return kLaunch + static_cast<double>(buffers.size()) * kBuffer + time + on_one_core;
}

double copy(int64_t bytes) { return 2 * static_cast<double>(bytes) / kBytesPerSecond; }

double compile(size_t nodes) { return 40e-3 + static_cast<double>(nodes) * 4e-3; }

}  // namespace lazuli::plan::cost
