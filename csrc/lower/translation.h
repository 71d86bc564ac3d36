#pragma once

#include "ir/function.h"
#include "lower/formula.h"
#include "lower/scope.h"

namespace lazuli::lower {

/// Turns a node's lowering into terms, or raises `Unsupported`. The function takes its operands and
/// numbers from `loop.operand` and `loop.number`.
Formula translate(const ir::Function& function, const Node& node, Scope& scope);

}  // namespace lazuli::lower
