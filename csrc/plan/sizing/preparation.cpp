#include "plan/sizing/preparation.h"

#include "lower/registry.h"
#include "plan/base/cost.h"
#include "plan/sizing/memory.h"

namespace lazuli::plan {

void prepare(Instruction& instruction, const Graph& graph, const Machine& machine,
             bool with_kernels) {
  const Call& first = *graph.nodes[instruction.nodes[0]].call;
  // A kernel keeps a row in registers, and so beats a loop that has nothing else to do.
  if (with_kernels && instruction.region == kNone && instruction.nodes.size() == 1 &&
      (!instruction.loop || instruction.loop->row > 1)) {
    instruction.kernel = kernels::prepare(first, machine);
    if (instruction.kernel) instruction.loop.reset();
  }
  if (instruction.loop) {
    find_donors(graph, instruction);
    instruction.kernel = kernels::prepare(*instruction.loop, machine);
  }
  instruction.run_time = cost::instruction(graph, instruction);
  if (instruction.region != kNone) {
    instruction.wants_threads = instruction.run_time > cost::kWorthXlaThreads;
  } else if (!instruction.kernel) {
    // The cost model knows nothing of an op that has no lowering.
    instruction.wants_threads =
        instruction.run_time > cost::kWorthAtenThreads || !lower::has_lowering(*first.op);
  }
}

}  // namespace lazuli::plan
