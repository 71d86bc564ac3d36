#include "record/inspection.h"

#include "plan/planner.h"
#include "record/session.h"

namespace lazuli::record {
namespace {

Graph pending_graph(const Selection& tensors) {
  return Session::get().locked([&](const Trace& trace) {
    Graph graph = trace.graph();
    if (!tensors) {
      for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
        if (trace.is_output(id)) graph.outputs.push_back(id);
      }
      return graph;
    }
    for (const at::Tensor& tensor : *tensors) {
      const run::ValuePtr& value = cell_of(tensor).value;
      if (value && value->ticket == run::Value::kNotLaunched) graph.outputs.push_back(value->id);
    }
    return graph;
  });
}

}  // namespace

std::string graph_text(const Selection& tensors) {
  const Graph graph = pending_graph(tensors);
  return graph.to_text(graph.needed_for(graph.outputs, /*keep_failures=*/false));
}

std::string stablehlo_text(const Selection& tensors) {
  const auto graph = std::make_shared<const Graph>(pending_graph(tensors));
  const std::vector<bool> changing(graph->numbers.size());
  std::string text;
  for (const auto& region :
       plan::make_program(graph, plan::Strategy::kEverything, changing).regions) {
    text += region.stablehlo;
  }
  return text;
}

}  // namespace lazuli::record
