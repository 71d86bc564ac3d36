#include "record/trace/forecast.h"

#include "run/executor.h"

namespace lazuli::record {
namespace {

constexpr size_t kOpsPerMilestone = 8;
constexpr size_t kMostForecasts = 64;

}  // namespace

void Forecaster::begin(const Trace& trace) {
  milestones_.clear();
  numbers_sent_ = inputs_sent_ = instructions_sent_ = 0;
  clock_ = trace.clock() - kOpsPerMilestone;
  followed_ = nullptr;
  draft_.reset();
  const auto found = forecasts_.find(trace.graph().structure);
  if (found == forecasts_.end() || !found->second.has_repeated) return;
  const Forecast& forecast = found->second;
  if (forecast.has_same_sizes) {
    runnable_ = forecast.runnable.lock();
  } else {
    const auto plan = forecast.plan.lock();
    runnable_ = plan ? draft_.emplace(plan).runnable : nullptr;
  }
  if (runnable_) followed_ = &forecast;
}

bool Forecaster::is_on_course(const Graph& graph) {
  const size_t index = milestones_.size() - 1;
  if (index >= followed_->milestones.size()) return false;
  const Milestone& expected = followed_->milestones[index];
  if (!draft_) return expected.hash == graph.hash;
  return expected.structure == graph.structure && draft_->sizer.follow(graph);
}

void Forecaster::follow(const Trace& trace, run::Executor& executor) {
  const Graph& graph = trace.graph();
  if (graph.nodes.size() % kOpsPerMilestone != 0) return;
  if (graph.nodes.size() == kOpsPerMilestone) begin(trace);
  milestones_.push_back({graph.structure, graph.hash});
  if (followed_ != nullptr && !is_on_course(graph)) followed_ = nullptr;
  if (followed_ == nullptr) return;

  const std::vector<plan::Prefix>& needs = runnable_->program.head_start;
  size_t ready = instructions_sent_;
  while (ready < needs.size() && needs[ready].is_in(graph)) ++ready;
  if (std::exchange(instructions_sent_, ready) == ready) return;
  run::Chunk chunk{
      .runnable = runnable_,
      .clock = clock_,
      .threads = followed_->threads,
      .numbers = {graph.numbers.begin() + static_cast<int64_t>(numbers_sent_), graph.numbers.end()},
      .ready = ready};
  numbers_sent_ = graph.numbers.size();
  chunk.inputs.reserve(graph.inputs.size() - inputs_sent_);
  for (; inputs_sent_ < graph.inputs.size(); ++inputs_sent_) {
    const ValueId id = graph.inputs[inputs_sent_];
    chunk.inputs.emplace_back(id, trace.value(id));
  }
  executor.submit(std::move(chunk));
}

compile::Draft* Forecaster::draft_for(const run::Job& job) {
  const bool was_right = followed_ != nullptr && job.clock == clock_ &&
                         followed_->end.structure == job.graph->structure;
  return was_right && draft_ ? &*draft_ : nullptr;
}

void Forecaster::conclude(const run::Job& job, bool is_awaited) {
  followed_ = nullptr;
  runnable_ = nullptr;
  draft_.reset();
  std::vector<Milestone> milestones = std::exchange(milestones_, {});
  // A replayed graph was never followed.
  if (milestones.empty() || job.clock != clock_ || !job.runnable) return;
  const Hash key = milestones[0].structure;
  if (!is_awaited && !forecasts_.contains(key)) return;
  if (forecasts_.size() == kMostForecasts) forecasts_.clear();

  Forecast& forecast = forecasts_[key];
  const Graph& graph = *job.graph;
  const bool is_again = forecast.end.structure == graph.structure;
  if ((!is_awaited || !is_again) && forecast.has_repeated &&
      !std::exchange(forecast.is_in_doubt, true))
    return;
  if (!is_awaited) {
    forecasts_.erase(key);
    return;
  }
  forecast = {.milestones = std::move(milestones),
              .end = {graph.structure, graph.hash},
              .runnable = job.runnable,
              .plan = job.runnable->plan,
              .threads = job.threads,
              .has_repeated = is_again,
              .has_same_sizes = forecast.end.hash == graph.hash};
}

}  // namespace lazuli::record
