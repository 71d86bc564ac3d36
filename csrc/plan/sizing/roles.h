#pragma once

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

namespace lazuli::plan {

/// It does not depend on sizes.
Instruction::Role role_of(const Instruction& instruction, const Graph& graph,
                          const Readers& readers, const Machine& machine);

}  // namespace lazuli::plan
