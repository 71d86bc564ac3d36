#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "compile/structure.h"
#include "record/trace/trace.h"

namespace lazuli::run {
class Executor;
}

namespace lazuli::record {

/// Nothing overlaps a step that Python waits for but its own recording. When a trace begins as such
/// a step did, this has the executor follow it with that step's program, or with its plan if the
/// sizes vary.
class Forecaster {
 public:
  /// An op has been appended.
  void follow(const Trace& trace, run::Executor& executor);

  /// The program that has been sized for this job so far, if the forecast was right.
  compile::Draft* draft_for(const run::Job& job);

  /// The trace has become this job. `is_awaited` says whether the executor has nothing else to do.
  void conclude(const run::Job& job, bool is_awaited);

 private:
  /// A trace's keys after every few ops.
  struct Milestone {
    Hash structure, hash;
  };

  struct Forecast {
    std::vector<Milestone> milestones;
    Milestone end;
    std::weak_ptr<const compile::Runnable> runnable;
    std::weak_ptr<const plan::Plan> plan;
    int threads = 0;
    bool has_repeated = false, has_same_sizes = false;
    /// The last step that began so was another. It takes a second one to change the forecast.
    bool is_in_doubt = false;
  };

  void begin(const Trace& trace);
  bool is_on_course(const Graph& graph);

  std::unordered_map<Hash, Forecast, Hash::Hasher> forecasts_;  ///< by their first structure

  // Of the present trace.
  std::vector<Milestone> milestones_;
  const Forecast* followed_ = nullptr;
  compile::RunnablePtr runnable_;
  std::optional<compile::Draft> draft_;
  size_t numbers_sent_ = 0, inputs_sent_ = 0, instructions_sent_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace lazuli::record
