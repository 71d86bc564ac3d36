#pragma once

#include <algorithm>

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

/// Rough times, in seconds, on one core of a current CPU. Plans follow from these and never from a
/// clock, so that a seeded run repeats bit for bit.
namespace lazuli::plan::cost {

/// What Python, autograd and the recorder spend on a step of this many ops.
constexpr double recording(size_t ops) { return 300e-6 + static_cast<double>(ops) * 10e-6; }

/// Giving a step to the executor's thread, and hearing back from it.
constexpr double kHandover = 60e-6;

/// Waking XLA's threads pays for a region whose ATen calls would take longer than this.
constexpr double kWorthXlaThreads = 2e-3;

/// ATen keeps most calls that are shorter than this on one thread anyway.
constexpr double kWorthAtenThreads = 12e-6;

/// A shorter call of ATen is better off on one of so many threads: to have them, it would wait for
/// the slowest three times.
constexpr double worth_aten_threads(int threads) {
  return kWorthAtenThreads * std::max(threads / 2, 1);
}

/// Whether a program loses less by leaving one of many cores to Python than by the time slice for
/// which all would wait, now and then, for a worker that has to share.
constexpr bool can_spare_a_thread(double run_time, int threads) {
  return threads >= 8 && run_time / (threads - 1) - run_time / threads < 2e-3;
}

double aten_call(const Node& node);
/// A loop, or else the instruction's ATen calls.
double instruction(const Graph& graph, const Instruction& instruction);
/// These nodes as one XLA region. A short one runs on one thread, where loops and calls would
/// take all of the machine's, and this estimate is raised to allow for that.
double region(const Graph& graph, const Readers& readers, std::span<const NodeId> nodes,
              const Machine& machine);
double copy(int64_t bytes);
/// Rewriting and fusing a graph of this many nodes.
constexpr double fusing(size_t nodes) { return static_cast<double>(nodes) * 30e-6; }
/// Compiling a region of this many nodes.
double compile(size_t nodes);

}  // namespace lazuli::plan::cost
