#include "run/executor.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "compile/runnable.h"
#include "explain/stopwatch.h"
#include "run/aten_call.h"
#include "run/collectives/pending.h"

#include "run/memory.h"
#include "run/threads.h"
#include "run/verify.h"
#include "support/metrics.h"
#include "support/parallel.h"
#include "support/settings.h"
#include "support/spin.h"
#include "support/thread.h"

namespace lazuli::run {
namespace {

/// Seconds. A step that is read at once would otherwise spend a tenth of its time on waking
/// threads.
constexpr double kWorthPolling = 1e-3;

/// The user had a kernel's warnings when its call was recorded.
struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

/// Waits for the inputs that come from collectives. If one has just failed, so has the whole job.
void await_arrivals(const Job& job, std::optional<Failure>& failure) {
  for (const ValueId input : job.graph->inputs) {
    const Value& value = *job.values[input];
    if (!value.arrival.valid()) continue;
    value.arrival.wait();
    if (value.error && !failure && collectives::has_failed()) {
      failure = Failure{.error = value.error, .clock = job.clock};
    }
  }
}

}  // namespace

Executor& Executor::get() {
  static auto* executor = new Executor;
  return *executor;
}

Executor::Executor() {
  start_background_thread("lazuli-run", [] { get().serve(); });
}

uint64_t Executor::submit(Job job) {
  std::unique_lock lock(mutex_);
  const uint64_t ticket = ++submitted_;
  for (const ValueId output : job.graph->outputs) job.values[output]->ticket = ticket;
  queue_.emplace_back(std::move(job));
  has_work_ = true;
  lock.unlock();
  queued_.notify_one();
  return ticket;
}

void Executor::submit(Instalment instalment) {
  std::unique_lock lock(mutex_);
  queue_.emplace_back(std::move(instalment));
  has_work_ = true;
  lock.unlock();
  queued_.notify_one();
}

bool Executor::wait_for(uint64_t ticket, std::chrono::milliseconds patience) {
  const auto done = [&] { return completed_ >= ticket; };
  if (patience.count() == 0) return done();
  if (spin_until(done, kWorthPolling)) return true;
  std::unique_lock lock(mutex_);
  return finished_.wait_for(lock, patience, done);
}

bool Executor::has_failed_by(uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  return failure_ && failure_->ticket <= ticket;
}

std::exception_ptr Executor::take_error() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(failure_, std::nullopt).value_or(Failure{}).error;
}

void Executor::serve() {
  const PlainCpu plain;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  const PooledKernels pooled;
  retain_workers();
  while (true) {
    spin_until([&] { return has_work_.load(); }, kWorthPolling);
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return !queue_.empty(); });
    std::optional<Failure> failure = failure_;
    const bool had_failed = failure.has_value();
    {
      auto work = std::move(queue_.front());
      queue_.pop_front();
      has_work_ = !queue_.empty();
      lock.unlock();
      if (const auto* instalment = std::get_if<Instalment>(&work)) {
        advance(*instalment);
        continue;
      }
      execute(std::get<Job>(work), failure);
    }
    age_pool();
    lock.lock();
    if (failure && !had_failed) {
      failure->ticket = completed_ + 1;
      failure_ = std::move(failure);
    }
    ++completed_;
    lock.unlock();
    finished_.notify_all();
  }
}

bool Executor::await_executables(const compile::Runnable& runnable) const {
  return std::ranges::all_of(runnable.executables, [&](const compile::Compiled& compiled) {
    while (compiled.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      if (impatient_) return false;
    }
    return true;
  });
}

void Executor::advance(const Instalment& instalment) {
  if (!run_ || !run_->is_of(instalment))
    run_.emplace(instalment.runnable, instalment.clock, instalment.threads);
  set_kernel_threads(instalment.threads);
  if (!settings().check_nans) run_->advance(instalment);
}

void Executor::execute(Job& job, std::optional<Failure>& failure) {
  static auto& time = metrics::metric("ExecuteTime", metrics::Unit::kNanoseconds);
  const bool compiled = job.runnable && await_executables(*job.runnable);
  await_arrivals(job, failure);
  if (run_ && !run_->is_of(job)) run_.reset();
  const double start = now() - (run_ ? run_->seconds_ahead() : 0);
  const auto timer = c10::make_scope_exit([&] { time.add((now() - start) * 1e9); });
  explain::Stopwatch stopwatch;
  set_kernel_threads(job.threads);
  const auto start_over = [&](const std::exception_ptr& cause) {
    run_.reset();
    run_carefully(job, failure, cause);
  };
  const auto is_spoilt = [&](ValueId input) { return job.values[input]->error != nullptr; };
  if (failure || !compiled || settings().check_nans ||
      std::ranges::any_of(job.graph->inputs, is_spoilt)) {
    return start_over(nullptr);
  }
  try {
    for (const compile::Compiled& executable : job.runnable->executables) executable.get();
    if (!run_) run_.emplace(job.runnable, job.clock, job.threads);
    run_->finish(job, stopwatch);
    run_.reset();
  } catch (...) {
    return start_over(std::current_exception());
  }
  try {
    if (settings().verify) verify(job);
  } catch (...) {
    // Nothing is rolled back for a mere disagreement, so no storage counts as older than it.
    failure = Failure{.error = std::current_exception(), .clock = 0};
  }
}

}  // namespace lazuli::run
