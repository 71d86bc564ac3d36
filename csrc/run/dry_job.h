#pragma once

#include "compile/binding.h"
#include "run/host/job.h"

namespace lazuli::run {

/// Gives a job its outputs in a dry run. Without a `binding` they are on no device.
void run_dry(Job& job, const compile::Binding* binding);

}  // namespace lazuli::run
