#pragma once

#include "plan/base/rewriter.h"

namespace lazuli::plan {

/// A cheaper graph with the same outputs, by all the rules that are not disabled.
Graph rewrite(const Graph& recorded, Assumptions& assumptions);

std::vector<std::string_view> rule_names();

}  // namespace lazuli::plan
