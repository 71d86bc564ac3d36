#pragma once

#include "ir/function.h"

namespace lazuli::ir {

/// Makes a function fit for people to read. A lowering takes each number as 64 bits and converts it
/// as the program runs, reshapes a value to its storage and back, and computes results that nothing
/// uses. This folds the numbers, joins the reshapes, and drops what is dead.
void clean_up(Function& function);

}  // namespace lazuli::ir
