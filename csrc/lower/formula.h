#pragma once

#include <optional>

#include "graph/loop.h"
#include "lower/scope.h"

namespace lazuli::lower {

/// A node as a function of single elements, read off its lowering.
struct Formula {
  /// A box of an operand, which broadcasts to the results. Outside the operand it has `padding`.
  struct Read {
    int32_t operand;
    Shape starts, sizes;
    std::optional<float> padding;
  };

  std::vector<Read> reads;  ///< what the `source` of a load counts
  std::vector<Term> terms;
  std::vector<int32_t> results;  ///< a term for each output
  /// The numbers whose present values are built in.
  std::vector<NumberId> assumed;
};

/// Nothing unless the node is elementwise, on float32 and bool, and made of primitives.
std::optional<Formula> formula_of(const Graph& graph, const Node& node, const Target& target);

}  // namespace lazuli::lower
