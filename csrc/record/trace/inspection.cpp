#include "record/trace/inspection.h"

#include <unordered_map>

#include "compile/binding.h"
#include "explain/graph_views.h"
#include "record/trace/session.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

std::vector<ValueId> pending_values(const Trace& trace, const std::vector<at::Tensor>& tensors) {
  std::vector<ValueId> ids;
  for (const at::Tensor& tensor : tensors) {
    const run::ValuePtr& value = cell_of(tensor).value;
    if (value && value->ticket == run::Value::kNotLaunched && trace.id_of(*value) != kNone)
      ids.push_back(value->id);
  }
  return ids;
}

Graph pending_graph(const Selection& tensors) {
  return Session::get(device_of(tensors)).locked([&](const Trace& trace) {
    Graph graph = trace.graph();
    if (!tensors) {
      for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
        if (trace.is_output(id)) graph.outputs.push_back(id);
      }
      return graph;
    }
    graph.outputs = pending_values(trace, *tensors);
    return graph;
  });
}

/// Hashes part of a trace. It numbers the values afresh, so that the rest has no say.
class PartHasher {
 public:
  void add_node(const Trace& trace, const Node& node) {
    const Graph& graph = trace.graph();
    hash_.add(node.call->hash);
    hash_.add(static_cast<uint64_t>(node.precision) * 2 + (node.is_deterministic ? 1 : 0));
    for (const Use& use : graph.uses_of(node))
      add_value(use.reads && use.value != kNone ? trace.value(use.value) : nullptr);
    for (const ValueId output : Graph::outputs_of(node)) {
      add_value(trace.value(output));
      hash_.add(graph.values[output].mark ? graph.values[output].mark->hash : Hash());
    }
  }

  void add_result(const at::Tensor& tensor) {
    add_value(cell_of(tensor).value);
    const Layout layout = run::layout_of(tensor);
    hash_.add(static_cast<uint64_t>(layout.dtype) * 4 + (layout.conjugate ? 2 : 0) +
              (layout.negative ? 1 : 0));
    hash_.add(layout.sizes);
    hash_.add(layout.strides);
  }

  /// Under SPMD it waits for the steps that give the inputs, which may choose their shardings.
  Hash finish(Session& session) {
    if (!settings().spmd) return hash_;
    session.wait_for(last_ticket_);
    for (const run::ValuePtr& input : inputs_) {
      const FormPtr form =
          run::form_on(run::memory_of(*input), compile::devices_behind(session.device()));
      hash_.add(form && !form->sharding.is_replicated() ? form->hash : Hash());
    }
    return hash_;
  }

 private:
  void add_value(const run::ValuePtr& value) {
    const auto [entry, is_new] = numbers_.emplace(value.get(), numbers_.size());
    hash_.add(entry->second);
    hash_.add(value ? value->bytes : -1);
    if (!is_new || !value || value->ticket == run::Value::kNotLaunched) return;
    inputs_.push_back(value);
    last_ticket_ = std::max(last_ticket_, value->ticket);
  }

  Hash hash_;
  std::unordered_map<const run::Value*, size_t> numbers_;
  std::vector<run::ValuePtr> inputs_;
  uint64_t last_ticket_ = 0;
};

}  // namespace

Hash graph_hash(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.is_xla() && tensor.layout() == at::kStrided &&
                    tensor.device() == tensors[0].device(),
                "A graph's hash needs dense tensors on one XLA device, but got a ", tensor.layout(),
                " tensor on ", tensor.device(), ".");
  }
  Session& session = Session::get(record::device_of(tensors));
  PartHasher hasher;
  session.locked([&](const Trace& trace) {
    const Graph& graph = trace.graph();
    for (const NodeId id :
         graph.needed_for(pending_values(trace, tensors), /*keep_failures=*/false))
      hasher.add_node(trace, graph.nodes[id]);
    for (const at::Tensor& tensor : tensors) hasher.add_result(tensor);
  });
  return hasher.finish(session);
}

std::string graph_text(const Selection& tensors) {
  return explain::as_text(pending_graph(tensors));
}

std::string graph_dot(const Selection& tensors) { return explain::as_dot(pending_graph(tensors)); }

std::string stablehlo_text(const Selection& tensors) {
  return explain::as_stablehlo(std::make_shared<const Graph>(pending_graph(tensors)));
}

}  // namespace lazuli::record
