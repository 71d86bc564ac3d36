#pragma once

#include "plan/base/rewriter.h"

/// The passes that turn a graph into a cheaper one with the same outputs, in the order of their
/// use.
namespace lazuli::plan {

Graph remove_dead_work(const Graph& graph, Assumptions& assumptions);

/// Gives a node the results of an earlier, equal one, unless that would keep large ones alive:
/// activation checkpointing repeats work on purpose.
Graph remove_repeated_work(const Graph& graph, Assumptions& assumptions);

/// Turns a copy into a box of new zeros, which is the gradient of a slice, into a padding. A loop
/// does that as it loads, so neither the zeros nor the copy are ever stored.
Graph pad_instead_of_filling(const Graph& graph, Assumptions& assumptions);

/// Keeps the channels innermost from a convolution on, through the ops that do not mind. A copy
/// restores the recorded layout for the others, and for the graph's outputs.
Graph carry_channels_last(const Graph& graph, Assumptions& assumptions);

/// Folds into a kernel the ops that only finish its result: an addition into a product, an
/// inference batch norm into a convolution, a ReLU into those and a batch norm, and the gradient of
/// a log-softmax into that of its loss.
Graph fold_epilogues(const Graph& graph, Assumptions& assumptions);

}  // namespace lazuli::plan
