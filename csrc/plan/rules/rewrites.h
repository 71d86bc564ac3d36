#pragma once

#include "plan/base/rewriter.h"

/// The passes that turn a graph into a cheaper one with the same outputs, in the order of their
/// use.
namespace lazuli::plan {

struct Rewritten {
  Graph graph;
  int64_t changes = 0;
};

Graph remove_dead_work(const Graph& graph, Assumptions& assumptions);

/// Gives a node the results of an earlier, equal one, unless that would keep large ones alive:
/// activation checkpointing repeats work on purpose.
Rewritten remove_repeated_work(const Graph& graph, Assumptions& assumptions);

/// Turns a copy into a box of new zeros, which is the gradient of a slice, into a padding. A loop
/// does that as it loads, so neither the zeros nor the copy are ever stored.
Rewritten pad_instead_of_filling(const Graph& graph, Assumptions& assumptions);

/// Has a product read int8 weights, in place of the floats that were made of them.
Rewritten read_narrow_weights(const Graph& graph, Assumptions& assumptions);

/// Keeps the channels innermost from a convolution on, through the ops that do not mind. A copy
/// restores the recorded layout for the others, and for the graph's outputs.
Rewritten carry_channels_last(const Graph& graph, Assumptions& assumptions);

}  // namespace lazuli::plan
