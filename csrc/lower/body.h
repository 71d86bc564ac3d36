#pragma once

#include "lower/grid.h"
#include "lower/region.h"
#include "lower/scope.h"

/// What the two kinds of region share: all but their arguments and results.
namespace lazuli::lower {

/// A value that is needed after its region.
struct Produced {
  ValueId value;
  ValueId origin;  ///< what its storage held when the region began; none for a new storage
};

void lower_node(Scope& scope, const Node& node);
/// Lowers `nodes`, which are step number `step` of their program.
std::vector<Produced> lower_body(Scope& scope, std::span<const NodeId> nodes, int32_t step,
                                 std::span<const ValuePlan> values, const Grid& grid = {});
/// The result that takes the memory of `argument`, which holds `produced.origin`. If a check fails,
/// an input of the graph stays as it was.
ir::Tensor replacement(Scope& scope, const Produced& produced, const ir::Tensor& argument);

}  // namespace lazuli::lower
