#pragma once

#include "lower/scope.h"

/// An iteration of a loop finds its own values in the rows of a stack, and leaves them in those of
/// another. What one loop has stacked, the next reads where it lies.
namespace lazuli::lower {

/// Rows of a stack, in rising or falling order.
struct Rows {
  ir::Tensor stack;
  int64_t first = 0, count = 1, step = 1;
};

/// The storages that these operands of a node use, which are of one size.
Rows stack_operands(Scope& scope, const Node& node, std::span<const int> operands);

/// Lowers a `torch.stack` of what a loop has stacked already. False if the node is no such thing.
bool lower_stack_of_rows(Scope& scope, const Node& node);

}  // namespace lazuli::lower
