#pragma once

#include <optional>

#include "lower/scope.h"

namespace lazuli::lower {

/// A graph that has a loop in place of each series of equal iterations, and no dead work. It has
/// the same inputs and numbers, and outputs in the same order. Nothing if there is no series.
///
/// With a target `for_xla`, all those loops can be lowered.
std::optional<Graph> roll(const Graph& graph, const Target* for_xla);

}  // namespace lazuli::lower
