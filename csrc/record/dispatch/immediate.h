#pragma once

#include "record/predict/op_info.h"

namespace lazuli::record {

/// Runs an op now, with its CPU kernel on the values of its arguments, and puts what it returns and
/// writes back on the device. If it raises, nothing has changed.
void run_immediately(const OpInfo& info, torch::jit::Stack& stack);

}  // namespace lazuli::record
