#pragma once

#include <optional>

#include "graph/loop.h"

namespace lazuli::lower {

/// A node as a function of single elements and of rows, read off its lowering. Its numbers count
/// from the node's first.
struct Formula {
  /// Where an operand is read. Outside the operand it has `padding`.
  struct Read {
    /// None for the positions along a vector.
    int32_t operand = kNone;
    /// For each of its dimensions, the axis of the index space that moves along it, if any, and
    /// where that starts.
    Shape axes, starts;
    std::optional<int64_t> padding;

    auto operator<=>(const Read&) const = default;
  };

  struct Result {
    int32_t term;
    Shape axes;
  };

  /// The index space of one that reduces, and the axes that it reduces. That of any other is the
  /// shape of its results.
  Shape sizes, reduced;
  std::vector<Read> reads;  ///< what the `source` of a load counts
  std::vector<Term> terms;
  std::vector<Result> results;  ///< one for each output
  /// The numbers whose present values are built in.
  std::vector<NumberId> assumed;
};

}  // namespace lazuli::lower
