#include "record/trace/export.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "explain/difference.h"
#include "lower/op.h"
#include "record/base/modes.h"
#include "record/trace/session.h"
#include "run/host/aten_call.h"
#include "run/recovery.h"

namespace lazuli::record::exporting {
namespace {

using lower::View;

[[noreturn]] void refuse(std::string_view reason) {
  C10_THROW_ERROR(NotImplementedError, std::string(reason));
}

lower::Standalone lower_or_refuse(Graph graph, const std::vector<View>& arguments,
                                  const std::vector<View>& results, bool keep_checks) {
  try {
    return lower::lower_standalone(std::move(graph), arguments, results, keep_checks);
  } catch (const lower::Unsupported& refusal) {
    refuse(refusal.what());
  }
}

/// A copy of a trace's graph, which takes on the values that the trace has not used.
class Snapshot {
 public:
  explicit Snapshot(const Trace& trace) : graph(trace.graph()) {
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
      values.push_back(trace.value(id));
      ids_.emplace(trace.value(id).get(), id);
    }
  }

  View view_of(const run::ValuePtr& value, const Layout& layout, int64_t offset = 0) {
    if (!value || layout.numel() == 0) return {.layout = layout};
    const auto [entry, is_new] = ids_.emplace(value.get(), std::ssize(values));
    if (is_new) {
      graph.values.push_back({.bytes = value->bytes});
      values.push_back(value);
    }
    return {entry->second, layout, offset};
  }

  std::vector<View> views_of(const Tensors& tensors) {
    std::vector<View> views;
    for (const at::Tensor& tensor : tensors) {
      check_in_bounds(tensor);
      views.push_back(
          view_of(cell_of(tensor).value, run::layout_of(tensor), tensor.storage_offset()));
    }
    return views;
  }

  Graph graph;
  std::vector<run::ValuePtr> values;  ///< by id

 private:
  std::unordered_map<const run::Value*, ValueId> ids_;
};

/// All of a value, in the elements of a layout: that layout if it covers the value, or else flat.
View whole(const Graph& graph, ValueId value, const Layout& layout) {
  const int64_t bytes = graph.values[value].bytes;
  if (layout.covers(bytes)) return {value, layout};
  return {value, {layout.dtype, layout.item_size, {bytes / layout.item_size}, {1}}};
}

/// A value has no shape of its own. An upload's is known; any other is guessed from a reader's.
View as_argument(const Snapshot& snapshot, ValueId value, const Layout& reader) {
  if (const auto& origin = snapshot.values[value]->origin) {
    return whole(snapshot.graph, value, origin->layout);
  }
  View view = whole(snapshot.graph, value, reader);
  if (view.layout.is_contiguous()) return view;
  Layout in_memory{reader.dtype, reader.item_size};
  for (const int64_t dim : reader.memory_order()) {
    in_memory.sizes.push_back(reader.sizes[dim]);
    in_memory.strides.push_back(reader.strides[dim]);
  }
  return {value, in_memory};
}

std::vector<View> arguments_for(const Snapshot& snapshot, const std::vector<View>& results) {
  const Graph& graph = snapshot.graph;
  std::vector<View> arguments;
  std::unordered_set<ValueId> seen{kNone};
  const auto note = [&](ValueId value, const Layout& reader) {
    if (seen.insert(value).second && graph.values[value].producer == kNone) {
      arguments.push_back(as_argument(snapshot, value, reader));
    }
  };
  std::vector<ValueId> roots;
  for (const View& result : results) {
    if (result.value != kNone) roots.push_back(result.value);
  }
  for (const NodeId id : graph.needed_for(roots, /*keep_failures=*/false)) {
    const Node& node = graph.nodes[id];
    for (size_t i = 0; i < node.call->operands.size(); ++i) {
      if (const Use& use = graph.uses_of(node)[i]; use.reads)
        note(use.value, node.call->operands[i]);
    }
  }
  for (const View& result : results) note(result.value, result.layout);
  return arguments;
}

std::vector<View> live_results(const Trace& trace) {
  std::vector<View> results;
  for (const Node& node : trace.graph().nodes) {
    for (const ValueId value : Graph::outputs_of(node)) {
      if (!trace.is_output(value) || trace.graph().values[value].bytes == 0) continue;
      const Layout& layout = node.call->outputs[value - node.first_output].layout;
      results.push_back(whole(trace.graph(), value, layout));
    }
  }
  return results;
}

class Capture;
thread_local Capture* active = nullptr;

/// A trace apart from the session's. The two never share a value.
class Capture {
 public:
  Capture()
      : outer_(std::exchange(active, this)),
        outer_destination_(std::exchange(modes::destination, modes::Destination::kExport)) {}
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// A traceback may keep a tensor. Reading it then raises, rather than waits for a job.
  ~Capture() {
    active = outer_;
    modes::destination = outer_destination_;
    const auto error =
        std::make_exception_ptr(std::runtime_error("This tensor of an export has no data."));
    for (const run::ValuePtr& value : own_) {
      *value = run::Value{.bytes = value->bytes, .error = error};
    }
  }

  at::Tensor placeholder(const Layout& layout) {
    at::Tensor tensor = device_tensor(layout);
    cell_of(tensor).value = std::make_shared<run::Value>(run::Value{.bytes = layout.bytes()});
    own_.insert(cell_of(tensor).value);
    return tensor;
  }

  void check_is_own(const at::Tensor& tensor) const {
    const run::ValuePtr& value = cell_of(tensor).value;
    if (value && value->bytes > 0 && !own_.contains(value)) {
      refuse("it uses data that is no input of the program");
    }
  }

  void append(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs) {
    for (const Invocation::Operand& operand : invocation.operands) check_is_own(*operand.tensor);
    trace_.append(std::move(node), invocation, outputs);
    for (const at::Tensor& output : outputs) own_.insert(cell_of(output).value);
    const Graph& graph = trace_.graph();
    const std::string why = lower::standalone_obstacle(graph, graph.nodes.back());
    if (why.empty()) return;
    refused_.push_back(graph.nodes.size() - 1);
    refuse(why);
  }

  /// A node that was refused is dead, and does not count as a check either.
  Snapshot snapshot() const {
    Snapshot snapshot(trace_);
    for (const size_t id : refused_) snapshot.graph.nodes[id].may_fail = false;
    return snapshot;
  }

 private:
  Capture* outer_;
  modes::Destination outer_destination_;
  Trace trace_;
  std::unordered_set<run::ValuePtr> own_;
  std::vector<size_t> refused_;
};

}  // namespace

std::pair<std::string, Tensors> of_pending(const Selection& tensors) {
  const int device = device_of(tensors);
  std::vector<View> arguments, results;
  Tensors given;
  Graph graph = Session::get(device).locked([&](const Trace& trace) {
    if (!tensors) results = live_results(trace);  // before the snapshot shares the values
    Snapshot snapshot(trace);
    if (tensors) results = snapshot.views_of(*tensors);
    arguments = arguments_for(snapshot, results);
    for (const View& argument : arguments) {
      const run::ValuePtr& value = snapshot.values[argument.value];
      given.push_back(device_tensor(argument.layout, new_storage(value->bytes, device)));
      cell_of(given.back()).value = value;
      cell_of(given.back()).birth = value->birth;
    }
    return std::move(snapshot.graph);
  });
  return {lower_or_refuse(std::move(graph), arguments, results, /*keep_checks=*/false).stablehlo,
          std::move(given)};
}

at::Tensor placeholder(const at::Tensor& example) {
  const Layout layout = run::layout_of(example);
  at::Tensor tensor = device_tensor(layout);
  cell_of(tensor).value = std::make_shared<run::Value>(run::Value{
      .bytes = layout.bytes(),
      .error = run::placeholder_error(),
      .origin = std::make_shared<const explain::Origin>(explain::Origin{.layout = layout})});
  return tensor;
}

lower::Standalone of_function(const std::function<Tensors(const Tensors&)>& function,
                              const Tensors& examples) {
  Capture capture;
  Tensors inputs;
  std::vector<run::ValuePtr> given;  // `function` may write to its inputs
  for (const at::Tensor& example : examples) {
    TORCH_CHECK(example.is_non_overlapping_and_dense(), "An example's layout must be dense.");
    inputs.push_back(capture.placeholder(run::layout_of(example)));
    given.push_back(cell_of(inputs.back()).value);
  }
  const Tensors outputs = function(inputs);
  for (const at::Tensor& output : outputs) capture.check_is_own(output);

  Snapshot snapshot = capture.snapshot();
  std::vector<View> arguments;
  arguments.reserve(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    arguments.push_back(snapshot.view_of(given[i], run::layout_of(examples[i])));
  }
  const std::vector<View> results = snapshot.views_of(outputs);
  return lower_or_refuse(std::move(snapshot.graph), arguments, results,
                         /*keep_checks=*/true);
}

void record(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs) {
  active->append(std::move(node), invocation, outputs);
}

}  // namespace lazuli::record::exporting
