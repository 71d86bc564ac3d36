#pragma once

#include "graph/graph.h"

/// Rough times, in seconds, on one core of a current CPU. Plans follow from these and never from a
/// clock, so that a seeded run repeats bit for bit.
namespace lazuli::plan::cost {

/// What Python, autograd and the recorder spend on a step of this many ops.
constexpr double recording(size_t ops) { return 300e-6 + static_cast<double>(ops) * 10e-6; }

/// Waking XLA's threads pays for a region whose ATen calls would take longer than this.
constexpr double kWorthXlaThreads = 2e-3;

double aten_call(const Node& node);
/// A fused region that moves `bytes` in and out through this many `buffers`.
double region(int64_t buffers, int64_t bytes);
/// Compiling a region of this many nodes.
double compile(size_t nodes);

}  // namespace lazuli::plan::cost
