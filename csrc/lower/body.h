#pragma once

#include "lower/grid.h"
#include "lower/scope.h"

/// What the two kinds of region share: all but their arguments and results.
namespace lazuli::lower {

/// What the planner has decided about a value, for the region that holds its producer or reader.
struct ValuePlan {
  bool materialized = false;  ///< computed once into memory, not again in each consumer
  /// The last instruction that reads it, or beyond all instructions for an output of the graph.
  int32_t last_use = kNone;
};

/// A value that is needed after its region.
struct Produced {
  ValueId value;
  ValueId origin;  ///< what its storage held when the region began; none for a new storage
};

void lower_node(Scope& scope, const Node& node);
/// Lowers `nodes`, which are instruction number `instruction` of their program.
std::vector<Produced> lower_body(Scope& scope, std::span<const NodeId> nodes, int32_t instruction,
                                 std::span<const ValuePlan> values, const Grid& grid = {});
/// The result that takes the memory of `argument`, which holds `produced.origin`. If a check fails,
/// an input of the graph stays as it was.
ir::Tensor replacement(Scope& scope, const Produced& produced, const ir::Tensor& argument);

}  // namespace lazuli::lower
