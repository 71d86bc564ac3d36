#pragma once

#include <memory>

#include "lower/formula.h"
#include "lower/scope.h"

namespace lazuli::lower {

/// Null unless the node is made of primitives. That of a pointwise op is worked out once for all
/// sizes.
std::shared_ptr<const Formula> formula_of(const Graph& graph, const Node& node,
                                          const Target& target);

}  // namespace lazuli::lower
