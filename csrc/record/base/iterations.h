#pragma once

#include <cstdint>
#include <vector>

/// Which iterations of which loops a thread's ops belong to. Python runs each iteration of a `scan`
/// and says where it begins and ends, so that the planner can roll them into a loop again.
namespace lazuli::record::iterations {

struct Iteration {
  uint64_t serial;
  bool is_first;  ///< of its loop

  bool operator==(const Iteration&) const = default;
};

/// From the outermost to the innermost.
using Nest = std::vector<Iteration>;

void enter(bool is_first);
void leave();

/// Those of the op that is being recorded. An op of the backward pass is in those of its forward
/// op.
const Nest& current();
/// Whether an op in these probably repeats one of an earlier iteration.
bool is_repeating(const Nest& nest = current());

}  // namespace lazuli::record::iterations
