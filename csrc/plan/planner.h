#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace lazuli::plan {

struct Program;

/// How far to go, from the quickest plan to make.
enum class Strategy : uint8_t {
  kAten,        ///< one ATen call per op
  kKernels,     ///< the same, or a kernel of our own where there is one
  kFused,       ///< the graph is rewritten, and its elementwise work joined into loops
  kTuned,       ///< and XLA gets the regions of integers in which it gains
  kEverything,  ///< XLA gets all that has a lowering
};

/// `changing` marks the numbers that have differed between runs of this graph.
Program make_program(std::shared_ptr<const Graph> graph, Strategy strategy,
                     const std::vector<bool>& changing);

}  // namespace lazuli::plan
