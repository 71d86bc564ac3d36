#pragma once

#include <vector>

#include "compile/binding.h"
#include "compile/compiler.h"
#include "plan/sizing/plan.h"

namespace lazuli::compile {

/// A program with one executable, perhaps still compiling, for each of its regions.
struct Runnable {
  plan::Program program;
  /// What it was sized from, if anything.
  std::shared_ptr<const plan::Plan> plan;
  std::vector<Compiled> executables;
  /// In device memory these take the place of `executables`.
  std::unique_ptr<Bindings> bindings;
};

using RunnablePtr = std::shared_ptr<const Runnable>;

}  // namespace lazuli::compile
