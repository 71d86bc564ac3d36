#pragma once

#include "ir/function.h"

namespace lazuli::ir {

enum class Reader : uint8_t {
  kCompiler,  ///< gets floats as their bits
  kPerson,    ///< gets the shortest usual decimals that mean the same
};

/// Checks a function, and gives its module in MLIR's generic syntax.
std::string to_stablehlo(const Function& function, Reader reader = Reader::kCompiler);

}  // namespace lazuli::ir
