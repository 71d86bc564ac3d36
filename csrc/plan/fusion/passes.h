#pragma once

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

/// The passes that turn a graph into steps, in the order in which the planner applies them.
namespace lazuli::plan {

/// For each node, a loop that does its work, if there is one.
using NodeLoops = std::vector<std::optional<Loop>>;

/// Moves each call with effects up to where its operands are ready, so that gradients travel during
/// the rest of the backward pass. The last node stays last: if an op fails, the other replicas
/// hear of it there.
std::vector<NodeId> hoist_effects(const Graph& graph, std::vector<NodeId> nodes);

/// Orders `nodes` into steps, gathering those marked `for_xla` into as few regions as their
/// dependencies allow. Regions are marked, and numbered later.
std::vector<Step> partition(const Graph& graph, std::span<const NodeId> nodes,
                            const std::vector<bool>& for_xla);

/// Whether XLA would run a region faster than loops and calls would.
bool gains_from_xla(const Graph& graph, const Readers& readers, const Step& region,
                    const NodeLoops& loops);

/// Joins the calls that have loops into as few loops as their shapes and dependencies allow.
std::vector<Step> fuse_loops(const Graph& graph, const Readers& readers, std::vector<Step> steps,
                             const NodeLoops& loops);

/// Finds each value's last step, and fills in the steps' `last_uses`.
std::vector<lower::ValuePlan> find_lifetimes(const Graph& graph, std::vector<Step>& steps);

/// Lets a loop write each result over a value that it is the last to read.
void find_donors(const Graph& graph, Step& step);

/// What the first steps need to run ahead. They end before one that has effects, and before too
/// much would be copied: until the graph is known, no input may be written over.
std::vector<Prefix> find_head_start(const Program& program, size_t recorded_numbers);

/// Marks the values of a region that must be stored. Left alone, XLA's CPU compiler recomputes a
/// shared producer in each of its consumers, without limit. In lockstep every value is stored, so
/// that how an op rounds does not depend on its neighbours.
void materialize(const Graph& graph, const Step& region, int32_t step,
                 std::vector<lower::ValuePlan>& values);

}  // namespace lazuli::plan
