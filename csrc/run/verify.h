#pragma once

#include <span>

#include "run/host/job.h"

namespace lazuli::run {

/// Repeats a finished job's recorded ops with ATen, and raises at the first whose result differs
/// from the program's. `copies` has the program's inputs, and the values that it stored. ATen goes
/// on from those, so that rounding errors do not add up.
void verify(const Job& job, std::span<const c10::Storage> copies);

}  // namespace lazuli::run
