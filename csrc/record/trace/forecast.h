#pragma once

#include <unordered_map>
#include <vector>

#include "record/trace/trace.h"

namespace lazuli::run {
class Executor;
}

namespace lazuli::record {

/// Python waits for a step that it reads, so nothing overlaps that step but its own recording. When
/// a trace begins as such a step did, this has the executor follow it with that step's program.
class Forecaster {
 public:
  /// An op has been appended.
  void follow(const Trace& trace, run::Executor& executor);
  /// The trace has become this job. `is_awaited` says whether Python now waits for it.
  void conclude(const run::Job& job, bool is_awaited);

 private:
  struct Forecast {
    std::vector<Hash> milestones;
    std::weak_ptr<const compile::Runnable> runnable;
    int threads = 0;
    bool has_repeated = false;
  };

  std::unordered_map<Hash, Forecast, Hash::Hasher> forecasts_;  ///< by their first milestone
  /// Of the present trace: its hash after every few ops, and what the executor has been sent.
  std::vector<Hash> milestones_;
  const Forecast* followed_ = nullptr;
  size_t numbers_sent_ = 0, inputs_sent_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace lazuli::record
