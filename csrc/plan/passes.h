#pragma once

#include "plan/program.h"

/// The planner's passes, in the order in which it applies them.
namespace lazuli::plan {

/// Moves each call with effects up to where its operands are ready, so that gradients travel during
/// the rest of the backward pass. The last node stays last: if an op fails, the other replicas
/// hear of it there.
std::vector<NodeId> hoist_effects(const Graph& graph, std::vector<NodeId> nodes);

/// Orders `nodes` into steps, gathering those marked `for_xla` into as few regions as their
/// dependencies allow. Regions are marked, and numbered later.
std::vector<Step> partition(const Graph& graph, std::span<const NodeId> nodes,
                            const std::vector<bool>& for_xla);

/// Turns the regions that would not repay their launch back into ATen calls.
std::vector<Step> dissolve_unprofitable(const Graph& graph, std::vector<Step> steps,
                                        bool keep_best);

/// Splits each long region that has independent parts, such as an optimizer's loop, into regions
/// that ATen's threads can run side by side.
std::vector<Step> split_independent(const Graph& graph, std::vector<Step> steps);

/// Finds each value's last step, and fills in the steps' `last_uses`.
std::vector<lower::ValuePlan> find_lifetimes(const Graph& graph, std::vector<Step>& steps);

/// Marks the values of a region that must be stored. Left alone, XLA recomputes a shared producer
/// in each of its consumers, without limit.
void materialize(const Graph& graph, const Step& region, int32_t step,
                 std::vector<lower::ValuePlan>& values);

}  // namespace lazuli::plan
