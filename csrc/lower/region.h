#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace lazuli::lower {

/// Nodes as one StableHLO function, whose results all land in memory passed as arguments.
///
/// Its arguments are an int64 vector that starts with `numbers`, then `parameters`, then, if it
/// `has_checks`, one bool that receives whether they all passed. If they did not, the memory of
/// the graph's inputs is left as it was.
struct Region {
  struct Parameter {
    ValueId input = kNone;   ///< what the memory holds before; none if it is only written
    ValueId output = kNone;  ///< what it holds after; none if it is only read
    Type type;
  };

  std::string stablehlo;
  Type numbers_type;
  std::vector<NumberId> numbers;
  std::vector<Parameter> parameters;
  bool has_checks = false;
  /// The numbers whose present values are compiled in.
  std::vector<NumberId> assumed;
};

/// What the planner has decided about a value, for the region that holds its producer or reader.
struct ValuePlan {
  bool materialized = false;  ///< computed once into memory, not again in each consumer
  /// The last step that reads it, or beyond all steps for an output of the graph.
  int32_t last_step = kNone;
};

/// Lowers `nodes`, which are step number `step` of their program. `changing` marks the numbers
/// that have differed between runs.
Region lower_region(const Graph& graph, std::span<const NodeId> nodes, int32_t step,
                    std::span<const ValuePlan> values, const std::vector<bool>& changing);

/// Why a node cannot be lowered; nothing if it can.
std::optional<std::string> obstacle(const Graph& graph, const Node& node,
                                    const std::vector<bool>& changing);

}  // namespace lazuli::lower
