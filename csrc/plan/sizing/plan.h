#pragma once

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

namespace lazuli::plan {

/// The decisions for all graphs of one structure: the program for one of them, and what became of
/// each node in it. No relation between sizes is taken from it: `Sizer` checks each again.
struct Plan {
  struct Fate {
    enum class Kind : uint8_t {
      kRewritten,
      kUnused,
      kKept,  ///< as the program's node `other`
      kTwin,  ///< it has the results of the recorded node `other`
    };

    Kind kind = Kind::kUnused;
    NodeId other = kNone;
  };

  Plan(std::shared_ptr<const Graph> graph, Program made, const Assumptions& assumptions);

  std::shared_ptr<const Graph> recorded;
  Program program;
  lower::Target target;
  std::vector<Fate> fates;  ///< by recorded node
};

}  // namespace lazuli::plan
