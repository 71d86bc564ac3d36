#include "run/executor.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "compile/runnable.h"
#include "explain/stopwatch.h"
#include "run/collectives/pending.h"
#include "run/device/array.h"
#include "run/dry_job.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "run/recovery.h"
#include "run/verify.h"
#include "support/metrics.h"
#include "support/parallel.h"
#include "support/pool.h"
#include "support/settings.h"
#include "support/spin.h"
#include "support/thread.h"
#include "support/timeline.h"

namespace lazuli::run {
namespace {

/// Seconds. A step that is read at once would otherwise spend a tenth of its time on waking
/// threads.
constexpr double kWorthPolling = 1e-3;

/// What a thread needs around the jobs that it runs.
struct Surroundings {
  PlainCpu plain;
  Silence silence;  ///< The user had a kernel's warnings when its call was recorded.
  PooledKernels pooled;
};

/// If a collective that an input comes from has just failed, so has the whole job.
void note_failed_arrival(const Job& job, int device, Failures& failures) {
  for (const ValueId input : job.graph->inputs) {
    const Value& value = *job.values[input];
    if (value.arrival.valid() && value.error && !failure_of(failures, kAnyThread) &&
        collectives::has_failed(device)) {
      failures.push_back({.error = value.error, .clock = job.clock});
    }
  }
}

/// Whether an earlier error bears on any of the job's ops.
bool is_affected(const Job& job, const Failures& failures) {
  const auto is_spoilt = [&](ValueId input) { return job.values[input]->error != nullptr; };
  const auto is_cancelled = [&](const Node& node) { return failure_of(failures, node.thread); };
  return std::ranges::any_of(job.graph->inputs, is_spoilt) ||
         (!failures.empty() && std::ranges::any_of(job.graph->nodes, is_cancelled));
}

std::vector<FormPtr> forms_of_inputs(const Job& job) {
  std::vector<FormPtr> forms(job.graph->values.size());
  for (const ValueId input : job.graph->inputs)
    forms[input] = form_on(memory_of(*job.values[input]), job.runnable->bindings->devices());
  return forms;
}

void count_execution(double seconds) {
  using metrics::Unit;
  static auto& time = metrics::metric("ExecuteTime", Unit::kNanoseconds);
  static auto& partitioned_time = metrics::metric("ExecuteReplicatedTime", Unit::kNanoseconds);
  static auto& partitioned = metrics::counter("ExecuteReplicated");
  time.add(seconds * 1e9);
  if (!settings().spmd) return;
  partitioned_time.add(seconds * 1e9);
  ++partitioned;
}

}  // namespace

Executor::Executor(int device) : device_(device) {
  start_background_thread("lazuli-run", [this] { serve(); });
}

uint64_t Executor::submit(Job job, bool wakes) {
  std::unique_lock lock(mutex_);
  const uint64_t ticket = ++submitted_;
  for (const ValueId output : job.graph->outputs) job.values[output]->ticket = ticket;
  // What is left of a head start in the wrong direction.
  while (!queue_.empty() && std::holds_alternative<Chunk>(queue_.back()) &&
         std::get<Chunk>(queue_.back()).runnable != job.runnable) {
    queue_.pop_back();
  }
  queue_.emplace_back(std::move(job));
  if (wakes) wake(std::move(lock));
  return ticket;
}

void Executor::submit(Chunk chunk) {
  std::unique_lock lock(mutex_);
  queue_.emplace_back(std::move(chunk));
  wake(std::move(lock));
}

void Executor::wake(std::unique_lock<std::mutex> lock) {
  has_work_ = true;
  lock.unlock();
  queued_.notify_one();
}

void Executor::run_here(uint64_t ticket) {
  std::unique_lock lock(mutex_);
  if (completed_ >= ticket) return;
  const Job* job = is_working_ || queue_.empty() ? nullptr : std::get_if<Job>(&queue_.front());
  const auto is_there = [&](ValueId input) { return !job->values[input]->arrival.valid(); };
  if (job == nullptr || completed_ + 1 != ticket ||
      !std::ranges::all_of(job->graph->inputs, is_there))
    return wake(std::move(lock));
  const Surroundings surroundings;
  const OneThread alone;
  work(std::move(lock));
}

bool Executor::wait_for(uint64_t ticket, std::chrono::milliseconds patience) {
  const auto done = [&] { return completed_ >= ticket; };
  if (patience.count() == 0) return done();
  if (spin_until(done, kWorthPolling)) return true;
  std::unique_lock lock(mutex_);
  return finished_.wait_for(lock, patience, done);
}

std::future<double> Executor::time_of(uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  if (completed_ < ticket)
    return timers_.emplace(ticket, std::promise<double>())->second.get_future();
  std::promise<double> present;
  present.set_value(now());
  return present.get_future();
}

bool Executor::has_failed_by(uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  const Failure* failure = failure_of(failures_, this_thread());
  return failure != nullptr && failure->ticket <= ticket;
}

std::exception_ptr Executor::take_error() {
  const std::scoped_lock lock(mutex_);
  const Failure* failure = failure_of(failures_, this_thread());
  std::exception_ptr error = failure != nullptr ? failure->error : nullptr;
  std::erase_if(failures_, [](const Failure& each) { return each.concerns(this_thread()); });
  return error;
}

std::vector<std::exception_ptr> Executor::take_unheard_errors(bool all) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::exception_ptr> errors;
  // A queued job may have more ops of such a thread, which have to be cancelled too.
  if (completed_ < submitted_) return errors;
  std::erase_if(failures_, [&](const Failure& each) {
    if (each.concerns(this_thread()) || (!all && is_running(each.thread))) return false;
    errors.push_back(each.error);
    return true;
  });
  return errors;
}

void Executor::serve() {
  const Surroundings surroundings;
  at::get_num_threads();  // Its first call on a thread sets the count, and would undo ours.
  retain_workers();
  while (true) {
    spin_until([&] { return has_work_.load(); }, kWorthPolling);
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return !is_working_ && (!queue_.empty() || pipeline_.can_take()); });
    work(std::move(lock));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): a job that never completes would hang every wait.
void Executor::work(std::unique_lock<std::mutex> lock) noexcept {
  has_work_ = false;
  is_working_ = true;
  Failures failures;
  bool is_done = false;
  if (pipeline_.can_take()) {
    lock.unlock();
    land();
  } else {
    Work next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (Job* job = std::get_if<Job>(&next)) {
      is_done = execute(*job, failures);
      if (is_done) shard_outputs(*job);
    } else {
      advance(std::get<Chunk>(next));
    }
  }
  if (is_done) pool::age();
  lock.lock();
  if (is_done) conclude(failures);
  is_working_ = false;
  queue_.empty() && !pipeline_.can_take() ? lock.unlock() : wake(std::move(lock));
  if (is_done) finished_.notify_all();
}

void Executor::conclude(Failures& failures) {
  for (Failure& failure : failures) {
    if (std::exchange(failure.ticket, completed_ + 1) == 0) failures_.push_back(failure);
  }
  while (auto timer = timers_.extract(completed_ + 1)) timer.mapped().set_value(now());
  ++completed_;
}

Failures Executor::known_failures() {
  const std::scoped_lock lock(mutex_);
  return failures_;
}

void Executor::land() {
  Failures failures = known_failures();
  {
    auto [job, flight, stopwatch, cause, is_of_device] = pipeline_.take();
    timeline::turn_to_job(device_, job.clock);
    stopwatch->skip_to(std::exchange(last_landing_, now()));
    if (!flight.untimed.nodes.empty()) stopwatch->lap(job.runnable->program, flight.untimed);
    if (is_of_device && !failure_of(failures, kAnyThread))
      failures.push_back({.error = cause, .clock = job.clock, .is_of_device = true});
    if (cause) {
      run_carefully(job, failures, cause);
      shard_outputs(job);
    }
    count_execution(now() - stopwatch->start());
  }
  pool::age();
  {
    const std::scoped_lock lock(mutex_);
    conclude(failures);
  }
  finished_.notify_all();
  if (pipeline_.is_taken_back()) land();
}

void Executor::land_all() {
  while (!pipeline_.is_empty()) land();
}

bool Executor::await_executables(const compile::Runnable& runnable) const {
  return std::ranges::all_of(runnable.executables, [&](const compile::Compiled& compiled) {
    while (compiled.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      if (impatient_) return false;
    }
    return true;
  });
}

void Executor::advance(const Chunk& chunk) {
  if (!run_ || !run_->is_of(chunk)) run_.emplace(chunk.runnable, chunk.clock, chunk.threads);
  set_thread_count(chunk.threads);
  timeline::turn_to_job(device_, chunk.clock);
  if (!settings().check_nans) run_->advance(chunk);
}

/// What it waits for may wait in turn for a read of an earlier job.
void Executor::await_arrivals(const Job& job) {
  for (const ValueId input : job.graph->inputs) {
    const std::shared_future<void>& arrival = job.values[input]->arrival;
    if (!arrival.valid()) continue;
    while (!pipeline_.is_empty() &&
           arrival.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
      if (pipeline_.can_take()) land();
    }
    arrival.wait();
  }
}

bool Executor::is_sound(const Job& job, Failures& failures) {
  failures = known_failures();
  note_failed_arrival(job, device_, failures);
  return !is_affected(job, failures);
}

std::shared_ptr<const compile::Binding> Executor::bind(const Job& job, Failures& failures) {
  compile::Bindings& bindings = *job.runnable->bindings;
  const plan::Program& program = job.runnable->program;
  auto known = bindings.peek(program, forms_of_inputs(job));
  if (known && pipeline_.admits(*known) && is_sound(job, failures)) return known;
  land_all();
  if (!is_sound(job, failures)) return nullptr;
  if (starts_afresh_.exchange(false)) pipeline_.forget_checks();
  return bindings.find(program, forms_of_inputs(job), pipeline_.follows_checks());
}

bool Executor::execute(Job& job, Failures& failures) {
  bool can_run = job.runnable && await_executables(*job.runnable) && !settings().check_nans;
  await_arrivals(job);
  std::shared_ptr<const compile::Binding> binding;
  if (can_run && job.runnable->bindings) {
    binding = bind(job, failures);
    can_run = binding != nullptr;
  }
  if (binding) pipeline_.note(*binding);
  if (settings().is_dry_run) {
    run_dry(job, binding.get());
    return true;
  }
  if (!binding) {
    land_all();
    can_run = is_sound(job, failures) && can_run;
  }
  if (run_ && !(can_run && run_->is_of(job))) run_.reset();

  const double start = now() - (run_ ? run_->seconds_ahead() : 0);
  const auto finally = c10::make_scope_exit([&] { run_.reset(); });
  timeline::turn_to_job(device_, job.clock);
  std::optional<timeline::Scope> around_the_plugins_events;
  if (binding) around_the_plugins_events.emplace("dispatch", "dispatch");
  auto stopwatch = std::make_unique<explain::Stopwatch>();
  set_thread_count(job.threads);
  Flight flight{.done = pjrt::Completion([this] { wake(std::unique_lock(mutex_)); })};
  if (!can_run) {
    run_carefully(job, failures, nullptr);
  } else if (run_program(job, binding.get(), flight, *stopwatch, failures) && binding &&
             !settings().verify) {
    shard_outputs(job);
    run_.reset();
    pipeline_.add({std::move(job), std::move(flight), std::move(stopwatch)});
    return false;
  }
  count_execution(now() - start);
  return true;
}

bool Executor::run_program(Job& job, const compile::Binding* binding, Flight& flight,
                           explain::Stopwatch& stopwatch, Failures& failures) {
  if (!run_) run_.emplace(job.runnable, job.clock, job.threads);
  std::exception_ptr cause;
  bool is_of_device = false;
  try {
    for (const compile::Compiled& executable : job.runnable->executables) executable.get();
    if (binding != nullptr) flight.gate = pipeline_.gate_for(*binding);
    run_->finish(job, binding, flight, stopwatch);
  } catch (const pjrt::Error& error) {
    cause = translated(error);
    is_of_device = binding != nullptr;
  } catch (...) {
    cause = std::current_exception();
  }
  if (cause) {
    land_all();
    failures = known_failures();
    if (is_of_device)
      failures.push_back({.error = cause, .clock = job.clock, .is_of_device = true});
    run_->recover(job, failures, cause);
    return false;
  }
  try {
    if (settings().verify) verify(job, run_->copies());
  } catch (...) {
    // Nothing is rolled back for a mere disagreement, so no storage counts as older than it.
    failures.push_back({.error = std::current_exception(), .clock = 0});
  }
  return true;
}

/// A marked output that the host has computed goes to its shards now, while its mark is at hand.
void Executor::shard_outputs(const Job& job) const {
  if (!settings().spmd) return;
  for (const ValueId output : job.graph->outputs) {
    const FormPtr& mark = job.graph->values[output].mark;
    Value& value = *job.values[output];
    if (!mark || !value.memory || array_of(value.memory)) continue;
    try {
      relocate(value, to_devices(value.memory, mark, compile::devices_behind(device_)));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its next use will report it.
    }
  }
}

}  // namespace lazuli::run
