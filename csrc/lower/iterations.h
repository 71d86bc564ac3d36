#pragma once

#include <vector>

#include "graph/graph.h"

namespace lazuli::lower {

/// Recorded iterations that follow one another, make the same calls and pass their values on in the
/// same way. So one body can stand for them all.
struct Series {
  NodeId first = 0;
  NodeId length = 0;  ///< the nodes of each iteration
  int64_t count = 1;
  int depth = 0;  ///< how many iterations of other loops are around them

  NodeId node(int64_t iteration, NodeId index) const {
    return static_cast<NodeId>(first + iteration * length + index);
  }
  NodeId end() const { return node(count, 0); }
  /// The value that operand number `operand` of a node reads; `kNone` if it reads no bytes.
  ValueId read(const Graph& graph, int64_t iteration, NodeId index, size_t operand) const;
  bool makes(const Graph& graph, ValueId value) const {
    return value != kNone && graph.values[value].producer >= first;
  }
};

struct Findings {
  std::vector<Series> series;  ///< in order, each of two iterations or more
  int64_t other_iterations = 0;
};

/// Looks at the iterations that are inside `depth` others, and into those that are in no series.
/// With `needs_lowerings`, a series has only ops that have one.
Findings find_series(const Graph& graph, int depth, bool needs_lowerings);

}  // namespace lazuli::lower
