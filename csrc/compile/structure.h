#pragma once

#include <memory>
#include <vector>

#include "compile/occurrences.h"
#include "compile/runnable.h"
#include "plan/sizing/sizer.h"
#include "support/metrics.h"

namespace lazuli::compile {

/// A program that is being sized from a plan.
struct Draft {
  explicit Draft(const std::shared_ptr<const plan::Plan>& plan)
      : runnable(std::make_shared<Runnable>(Runnable{.plan = plan})),
        sizer(plan, runnable->program) {}

  std::shared_ptr<Runnable> runnable;
  plan::Sizer sizer;
};

/// The graphs that differ only in sizes, and the few plans that they share.
class Structure {
 public:
  explicit Structure(const Graph& graph) : occurrences_(graph), first_sizes_(graph.hash) {}

  void count(const Graph& graph);
  int64_t occurrences() const { return occurrences_.count; }
  bool varies() const { return varies_; }

  /// From now on it gets a plan without having earned one.
  void hasten() { is_hastened_ = true; }

  /// The program for this occurrence: sized from a plan, or else kernels and ATen calls. `known` is
  /// what an earlier one of these sizes got, if anything. `draft`, if any, has followed the graph.
  RunnablePtr runnable_for(const std::shared_ptr<const Graph>& graph, const RunnablePtr& known,
                           Draft* draft);

 private:
  RunnablePtr sized(const Graph& graph, Draft* draft, bool& is_whole) const;
  bool may_plan(const Graph& graph);

  Occurrences occurrences_;
  Hash first_sizes_;
  bool varies_ = false, is_hastened_ = false;
  std::vector<std::shared_ptr<const plan::Plan>> plans_;  ///< the oldest first
  /// For how long it has run for want of a plan that fits, by the cost model.
  double unplanned_time_ = 0;
};

/// Counts a graph that has cost a plan or a compile, as PyTorch/XLA counts those.
metrics::Counter& new_graphs();

}  // namespace lazuli::compile
