#pragma once

#include "plan/base/program.h"

/// Which values are stored, and for how long.
namespace lazuli::plan {

/// Finds each value's last instruction, and fills in the instructions' `last_uses`.
std::vector<lower::ValuePlan> find_lifetimes(const Graph& graph,
                                             std::vector<Instruction>& instructions);

/// Lets a loop write each result over a value that it is the last to read.
void find_donors(const Graph& graph, Instruction& instruction);

/// Marks the values of a region that must be stored. Left alone, XLA's CPU compiler recomputes a
/// shared producer in each of its consumers, without limit. In lockstep every value is stored, so
/// that how an op rounds does not depend on its neighbours.
void materialize(const Graph& graph, const Instruction& region, int32_t instruction,
                 std::vector<lower::ValuePlan>& values);

}  // namespace lazuli::plan
