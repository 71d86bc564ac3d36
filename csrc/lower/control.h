#pragma once

#include "lower/scope.h"

namespace lazuli::lower {

using LowerNode = void (*)(Scope&, const Node&);

/// Lowers a loop to a `while`, or a branch to a `case`, and its bodies with `lower_node`.
void lower_control(Scope& scope, const Node& node, LowerNode lower_node);

}  // namespace lazuli::lower
