#pragma once

#include <memory>
#include <string>
#include <vector>

#include "explain/ledger.h"
#include "graph/graph.h"

namespace lazuli::explain {

/// Where a tensor got its shape, if not from an op of a graph: it came from the host, or is a
/// slice.
struct Origin {
  Label line = nullptr;
  Layout layout;
  Shape sliced;  ///< the shape of what it is a slice of
};

using OriginPtr = std::shared_ptr<const Origin>;

/// A graph, with the origins of its inputs and slices.
struct Occurrence {
  std::shared_ptr<const Graph> graph;
  std::vector<OriginPtr> origins;
};

struct Difference {
  /// "shape", "layout", "argument", "ops", "outputs" or "growth".
  std::string kind;
  /// Such as "dim 1 of this input: 37 -> 41".
  std::string text;
  /// Where it arises, and the first op that it affects.
  Label line = nullptr;
  Label op_line = nullptr;
};

/// The first thing that makes `after` another graph than `before`.
Difference first_difference(const Occurrence& before, const Occurrence& after);

}  // namespace lazuli::explain
