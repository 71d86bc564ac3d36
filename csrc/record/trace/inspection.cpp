#include "record/trace/inspection.h"

#include "explain/graph_views.h"
#include "record/trace/session.h"

namespace lazuli::record {
namespace {

Graph pending_graph(const Selection& tensors) {
  return Session::get(device_of(tensors)).locked([&](const Trace& trace) {
    Graph graph = trace.graph();
    if (!tensors) {
      for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
        if (trace.is_output(id)) graph.outputs.push_back(id);
      }
      return graph;
    }
    for (const at::Tensor& tensor : *tensors) {
      const run::ValuePtr& value = cell_of(tensor).value;
      if (value && value->ticket == run::Value::kNotLaunched && trace.id_of(*value) != kNone)
        graph.outputs.push_back(value->id);
    }
    return graph;
  });
}

}  // namespace

std::string graph_text(const Selection& tensors) {
  return explain::as_text(pending_graph(tensors));
}

std::string stablehlo_text(const Selection& tensors) {
  return explain::as_stablehlo(std::make_shared<const Graph>(pending_graph(tensors)));
}

}  // namespace lazuli::record
