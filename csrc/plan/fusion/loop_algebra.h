#pragma once

#include <functional>
#include <optional>

#include "graph/loop.h"
#include "plan/base/rewriter.h"

/// Making loops of nodes, and larger loops of loops.
namespace lazuli::plan {

/// Nothing unless the node is elementwise, reduces rows, is a long sum or mean, or joins parts of
/// one shape.
std::optional<Loop> loop_of(const Graph& graph, const Node& node, Assumptions& assumptions);

/// One loop that does the work of both. One may have an index for each row of the other.
/// Nothing if their index spaces differ otherwise, if `second` reads
/// what `first` writes at another index, or if it would be too large for the cache.
std::optional<Loop> merge(Loop first, Loop second);

/// Removes the stores that fail `is_needed`, and all that only they use.
Loop pruned(const Loop& loop, const std::function<bool(ValueId)>& is_needed);

}  // namespace lazuli::plan
