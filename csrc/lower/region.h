#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lower/body.h"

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

/// Lowers `nodes`, which are instruction number `instruction` of their program.
Region lower_region(const Graph& graph, std::span<const NodeId> nodes, int32_t instruction,
                    std::span<const ValuePlan> values, const Target& target);

/// Why a node cannot be lowered; nothing if it can.
std::optional<std::string> obstacle(const Graph& graph, const Node& node, const Target& target);

}  // namespace lazuli::lower
