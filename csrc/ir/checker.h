#pragma once

#include "ir/function.h"

namespace lazuli::ir {

/// Raises `std::logic_error` unless the operation's types suit its opcode.
void check(const Operation& op);
/// The same for all of a function's, each of which may use only what was defined before it.
void check(const Function& function);

}  // namespace lazuli::ir
