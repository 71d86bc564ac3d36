#pragma once

#include "plan/base/program.h"

namespace lazuli::plan {

/// Gives a loop or a call its kernel, if there is one, and any instruction its estimates. It must
/// have its `last_uses`.
void prepare(Instruction& instruction, const Instruction* previous, const Graph& graph,
             const Machine& machine, bool with_kernels = true);

}  // namespace lazuli::plan
