#include "run/executor.h"

#include <algorithm>
#include <utility>

#include "compile/runnable.h"
#include "explain/stopwatch.h"
#include "run/aten_call.h"
#include "run/collectives/pending.h"
#include "run/frame.h"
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

void run_step(const Job& job, Frame& frame, const plan::Step& step) {
  if (step.loop) return frame.call_loop(*step.loop, step.kernel);
  const Node& first = job.runnable->program.graph->nodes[step.nodes[0]];
  if (step.kernel) return frame.call_kernel(first, step.kernel, step.last_uses);
  if (step.region == kNone) return frame.call_aten(first, step.last_uses);
  frame.call_xla(job.runnable->program.regions[step.region],
                 *job.runnable->executables[step.region].get(), step.last_uses);
}

void run_together(const Job& job, Frame& frame, std::span<const plan::Step> steps) {
  if (steps.size() == 1) return run_step(job, frame, steps[0]);
  run_in_parallel(std::ssize(steps), [&](int64_t i) { run_step(job, frame, steps[i]); });
}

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

void run_program(Job& job, explain::Stopwatch& stopwatch) {
  const plan::Program& program = job.runnable->program;
  const std::span<const plan::Step> steps = program.steps;
  Frame frame(job, *program.graph);
  for (size_t first = 0, end = 1; first < steps.size(); first = end++) {
    while (end < steps.size() && steps[end].is_concurrent) ++end;
    if (first >= program.first_safe_step && !settings().verify) frame.own_inputs();
    if (steps[first].wants_threads)
      steps[first].region == kNone ? release_workers() : rest_workers();
    const auto group = steps.subspan(first, end - first);
    run_together(job, frame, group);
    for (const plan::Step& step : group) {
      for (const ValueId value : step.last_uses) frame.release(value);
    }
    stopwatch.lap(program, group);
  }
  for (size_t i = 0; i < job.graph->outputs.size(); ++i) {
    const c10::Storage& memory = frame[program.graph->outputs[i]];
    job.values[job.graph->outputs[i]]->memory = memory ? memory : allocate(0);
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
  queue_.push_back(std::move(job));
  lock.unlock();
  queued_.notify_one();
  return ticket;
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
    spin_until([&] { return submitted_ > completed_; }, kWorthPolling);
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return !queue_.empty(); });
    std::optional<Failure> failure = failure_;
    const bool had_failed = failure.has_value();
    {
      Job job = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      execute(job, failure);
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

void Executor::execute(Job& job, std::optional<Failure>& failure) {
  static auto& time = metrics::metric("ExecuteTime", metrics::Unit::kNanoseconds);
  const bool compiled = job.runnable && await_executables(*job.runnable);
  await_arrivals(job, failure);
  const metrics::Timer timer(time);
  explain::Stopwatch stopwatch;
  set_kernel_threads(job.threads);
  const auto is_spoilt = [&](ValueId input) { return job.values[input]->error != nullptr; };
  if (failure || !compiled || settings().check_nans ||
      std::ranges::any_of(job.graph->inputs, is_spoilt)) {
    return run_carefully(job, failure, nullptr);
  }
  try {
    for (const compile::Compiled& executable : job.runnable->executables) executable.get();
    run_program(job, stopwatch);
  } catch (...) {
    return run_carefully(job, failure, std::current_exception());
  }
  try {
    if (settings().verify) verify(job);
  } catch (...) {
    // Nothing is rolled back for a mere disagreement, so no storage counts as older than it.
    failure = Failure{.error = std::current_exception(), .clock = 0};
  }
}

}  // namespace lazuli::run
