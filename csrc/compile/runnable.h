#pragma once

#include <vector>

#include "compile/binding.h"
#include "compile/compiler.h"
#include "plan/base/program.h"

namespace lazuli::compile {

/// A program with one executable, perhaps still compiling, for each of its regions.
struct Runnable {
  plan::Program program;
  std::vector<Compiled> executables;
  /// In device memory these take the place of `executables`.
  std::unique_ptr<Bindings> bindings;
};

}  // namespace lazuli::compile
