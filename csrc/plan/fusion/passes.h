#pragma once

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

/// The passes that turn a graph into instructions, in the order in which the planner applies them.
namespace lazuli::plan {

/// For each node, a loop that does its work, if there is one.
using NodeLoops = std::vector<std::optional<Loop>>;

/// Moves each call with effects up to where its operands are ready, so that gradients travel during
/// the rest of the backward pass. The last call stays behind every op that may fail, so that the
/// other replicas hear of a failure there.
std::vector<NodeId> hoist_effects(const Graph& graph, std::vector<NodeId> nodes);

/// Orders `nodes` into instructions, gathering those marked `for_xla` into as few regions as their
/// dependencies allow. Regions are marked, and numbered later.
std::vector<Instruction> partition(const Graph& graph, std::span<const NodeId> nodes,
                                   const std::vector<bool>& for_xla);

/// Whether XLA would run a region faster than loops and calls would.
bool gains_from_xla(const Graph& graph, const Readers& readers, const Instruction& region,
                    const NodeLoops& loops, const Machine& machine);

/// Joins the calls that have loops into as few loops as their shapes and dependencies allow.
std::vector<Instruction> fuse_loops(const Graph& graph, const Readers& readers,
                                    std::vector<Instruction> instructions, const NodeLoops& loops);

}  // namespace lazuli::plan
