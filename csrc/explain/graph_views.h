#pragma once

#include <memory>
#include <string>

#include "graph/graph.h"

/// A finished graph as people see it. What no output needs is left out.
namespace lazuli::explain {

std::string as_text(const Graph& graph);
/// For Graphviz.
std::string as_dot(const Graph& graph);
/// One module per region: a single one, unless an op has no lowering.
std::string as_stablehlo(const std::shared_ptr<const Graph>& graph);

/// In bytes.
struct Footprint {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t aliased = 0;        ///< the inputs that outputs replace
  int64_t intermediates = 0;  ///< at their peak, if the ops ran one by one
};

Footprint footprint(const Graph& graph);

}  // namespace lazuli::explain
