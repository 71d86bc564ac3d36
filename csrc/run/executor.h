#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <variant>

#include "run/pipeline.h"
#include "run/program_run.h"

namespace lazuli::run {

/// Runs one device's jobs in order on a thread of its own, which never takes the GIL. In
/// device memory it launches a job without waiting for those before, and the job is done once the
/// devices are.
class Executor {
 public:
  /// Starts the thread, and so must never be destroyed.
  explicit Executor(int device);

  /// Queues a job and gives its ticket. Tickets count up from 1. Unless it `wakes` the thread,
  /// `run_here` must follow.
  uint64_t submit(Job job, bool wakes = true);

  /// Runs that job on the calling thread if nothing is before it, and else leaves it to the other.
  void run_here(uint64_t ticket);
  /// Lets the next job begin, if it turns out to be the one expected.
  void submit(Chunk chunk);
  uint64_t last_ticket() const { return submitted_; }
  /// Whether the job with this ticket is done, after waiting for at most `patience`.
  bool wait_for(uint64_t ticket, std::chrono::milliseconds patience);
  /// When that job is done, on the clock of `now`. If it already is, the present.
  std::future<double> time_of(uint64_t ticket);

  /// Whether an op of this thread's has failed in a job up to this one, and the error has not been
  /// taken.
  bool has_failed_by(uint64_t ticket);
  /// This thread's ops run normally again afterwards, so all that were submitted should be done.
  std::exception_ptr take_error();
  /// The errors of the other threads that have ended, or with `all` of every other thread.
  std::vector<std::exception_ptr> take_unheard_errors(bool all);

  /// From now on a job whose compile is not finished runs as ATen calls instead of waiting.
  void stop_waiting_for_compiles() { impatient_ = true; }
  /// The next job is bound as if none had come before it.
  void start_afresh() { starts_afresh_ = true; }

 private:
  using Work = std::variant<Job, Chunk>;

  void wake(std::unique_lock<std::mutex> lock);
  void serve();
  /// Takes the next work from the queue, and does it.
  void work(std::unique_lock<std::mutex> lock) noexcept;
  void advance(const Chunk& chunk);
  /// False if the job has gone into the pipeline, and so is not done.
  bool execute(Job& job, Failures& failures);
  /// False if it has failed, and the job has been run op by op.
  bool run_program(Job& job, const compile::Binding* binding, Flight& flight,
                   explain::Stopwatch& stopwatch, Failures& failures);
  void await_arrivals(const Job& job);
  /// Whether no error bears on the job. It brings `failures` up to date.
  bool is_sound(const Job& job, Failures& failures);
  /// Null if the job is not sound, or its program cannot be compiled for its inputs as they now
  /// lie.
  std::shared_ptr<const compile::Binding> bind(const Job& job, Failures& failures);
  /// Waits for the oldest job of the pipeline, and concludes it.
  void land();
  void land_all();
  Failures known_failures();
  /// The oldest job is done, and has added to `failures` those that have no ticket. The lock is
  /// held.
  void conclude(Failures& failures);
  void shard_outputs(const Job& job) const;
  bool await_executables(const compile::Runnable& runnable) const;

  const int device_;
  std::mutex mutex_;
  std::condition_variable queued_, finished_;
  std::deque<Work> queue_;
  std::atomic<bool> has_work_ = false;
  bool is_working_ = false;
  std::optional<ProgramRun> run_;
  Pipeline pipeline_;
  double last_landing_ = 0;
  Failures failures_;
  std::multimap<uint64_t, std::promise<double>> timers_;  ///< by ticket
  std::atomic<uint64_t> submitted_ = 0, completed_ = 0;
  std::atomic<bool> impatient_ = false, starts_afresh_ = false;
};

}  // namespace lazuli::run
