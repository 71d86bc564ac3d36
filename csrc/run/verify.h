#pragma once

#include "run/job.h"

namespace lazuli::run {

/// Repeats with ATen each op that XLA ran in a finished job, on the same inputs, and raises at the
/// first whose results differ. Every value of the graph must be one of its outputs.
void verify(Job& job);

}  // namespace lazuli::run
