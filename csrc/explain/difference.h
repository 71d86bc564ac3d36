#pragma once

#include <memory>
#include <string>
#include <vector>

#include "explain/ledger.h"
#include "graph/graph.h"

namespace lazuli::explain {

/// How data came to the device from the host. A graph sees it only through views.
struct Origin {
  Label line = nullptr;
  Layout layout;
};

using OriginPtr = std::shared_ptr<const Origin>;

/// A graph, with the origins of those of its inputs that came from the host.
struct Sighting {
  std::shared_ptr<const Graph> graph;
  std::vector<OriginPtr> origins;
};

struct Difference {
  /// "shape", "layout", "argument", "ops" or "outputs".
  std::string kind;
  /// Such as "dim 1 of this input: 37 -> 41".
  std::string text;
  /// Where it arises, and the first op that it affects.
  Label line = nullptr;
  Label op_line = nullptr;
};

/// The first thing that makes `after` another graph than `before`.
Difference first_difference(const Sighting& before, const Sighting& after);

}  // namespace lazuli::explain
