#pragma once

#include "plan/program.h"

namespace lazuli::plan {

/// What goes to XLA.
enum class Strategy : uint8_t {
  kNothing,
  kProfitable,  ///< the regions that the cost model expects to beat their ATen calls
  kBest,        ///< the same, but at least one if there is any
  kEverything,  ///< all that has a lowering
};

/// `changing` marks the numbers that have differed between runs of this graph.
Program make_program(std::shared_ptr<const Graph> graph, Strategy strategy,
                     const std::vector<bool>& changing);

}  // namespace lazuli::plan
