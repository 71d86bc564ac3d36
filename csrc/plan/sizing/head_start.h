#pragma once

#include "plan/base/program.h"

namespace lazuli::plan {

/// What the first instructions need to run ahead. They end before one that has effects, and before
/// too much would be copied: until the graph is known, no input may be written over.
std::vector<Prefix> find_head_start(const Program& program, size_t recorded_numbers);

}  // namespace lazuli::plan
