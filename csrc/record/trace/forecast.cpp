#include "record/trace/forecast.h"

#include "run/executor.h"

namespace lazuli::record {
namespace {

constexpr size_t kOpsPerMilestone = 8;
constexpr size_t kMostForecasts = 64;

}  // namespace

void Forecaster::follow(const Trace& trace, run::Executor& executor) {
  const Graph& graph = trace.graph();
  if (graph.nodes.size() % kOpsPerMilestone != 0) return;
  if (graph.nodes.size() == kOpsPerMilestone) {
    const auto found = forecasts_.find(graph.hash);
    followed_ = found != forecasts_.end() && found->second.has_repeated ? &found->second : nullptr;
    milestones_.clear();
    numbers_sent_ = inputs_sent_ = 0;
    clock_ = trace.clock() - kOpsPerMilestone;
  }
  milestones_.push_back(graph.hash);
  if (followed_ == nullptr) return;
  run::Chunk chunk{.runnable = followed_->runnable.lock(),
                   .clock = clock_,
                   .threads = followed_->threads,
                   .value_count = graph.values.size()};
  const size_t index = milestones_.size() - 1;
  if (!chunk.runnable || index >= followed_->milestones.size() ||
      followed_->milestones[index] != graph.hash) {
    followed_ = nullptr;
    return;
  }
  chunk.numbers.assign(graph.numbers.begin() + static_cast<int64_t>(numbers_sent_),
                       graph.numbers.end());
  numbers_sent_ = graph.numbers.size();
  for (; inputs_sent_ < graph.inputs.size(); ++inputs_sent_) {
    const ValueId id = graph.inputs[inputs_sent_];
    chunk.inputs.emplace_back(id, trace.value(id));
  }
  executor.submit(std::move(chunk));
}

void Forecaster::conclude(const run::Job& job, bool is_awaited) {
  followed_ = nullptr;
  // A replayed graph was never followed.
  if (milestones_.empty() || job.clock != clock_) return;
  if (!is_awaited) {
    forecasts_.erase(milestones_[0]);
  } else {
    if (forecasts_.size() == kMostForecasts) forecasts_.clear();
    Forecast& forecast = forecasts_[milestones_[0]];
    forecast = {milestones_, job.runnable, job.threads,
                job.runnable && forecast.runnable.lock() == job.runnable};
  }
  milestones_.clear();
}

}  // namespace lazuli::record
