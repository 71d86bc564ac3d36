#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "graph/machine.h"

namespace lazuli::plan {

struct Plan;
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
                     const std::vector<bool>& changing, const Machine& machine);

/// The `kFused` program, and what it takes to fit that to other sizes.
Plan make_plan(const std::shared_ptr<const Graph>& graph, const std::vector<bool>& changing,
               const Machine& machine);

/// Raises an error that lists the valid names, if one that is disabled is not among them.
void check_disabled(const Machine& machine);

}  // namespace lazuli::plan
