#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "compile/program_cache.h"
#include "record/trace/forecast.h"
#include "record/trace/step_detector.h"
#include "record/trace/trace.h"

namespace lazuli::record {

using explain::Cut;

/// The one trace of a device, and the way from it to its executor and back. Nothing waits or
/// takes the GIL while it holds the lock.
class Session {
 public:
  /// Starts the plugin if need be, and raises if it has no such device.
  static Session& get(int device = current_device);
  static Session& of(const c10::Storage& storage) { return get(storage.device().index()); }
  /// The sessions of the devices that have been used.
  static std::vector<Session*> all();
  /// The current device's session, and those in which this thread has recorded an op. With
  /// `lately`, only ops since its last call with `lately` count.
  static std::vector<Session*> of_this_thread(bool lately);

  int device() const { return device_; }
  run::Executor& executor() const { return executor_; }

  /// Appends an op to the trace, after ending the step if it is over.
  void record(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs,
              bool in_backward);

  /// How many failed steps have been reported to the user, on all devices.
  static int64_t errors_raised();
  /// Whether a step that is over has left an error in it. Nothing is launched.
  bool holds_error(const c10::Storage& storage);

  /// Queues what was recorded. It waits for a compile that is due, and for the step before last.
  /// `conclude` may append the step's last ops, under the lock.
  void launch(Cut cut, const std::function<void(Trace&)>& conclude = {});
  /// Waits for all that is queued, collectives included, and raises its error if there is one.
  void wait();
  /// The same for the jobs up to this one, and without the collectives.
  void wait_for(uint64_t ticket);
  void wait_for_compiles();
  /// An error is raised only in the thread that recorded its op, so that of one which has ended
  /// becomes a warning.
  void warn_of_unheard_errors(bool at_exit);
  /// Finishes all work and forgets all graphs.
  void reset();

  /// What a storage holds, computed if need be. An op that was recorded before and has failed
  /// raises here at the latest.
  run::ValuePtr compute(const c10::Storage& storage);
  /// The same, in host memory, which must not be written.
  c10::Storage read(const c10::Storage& storage) { return contents_of(*compute(storage)); }
  static c10::Storage contents_of(run::Value& computed);
  /// The same, but if a `Preview` can give it, nothing is launched, and so an error in
  /// the trace is left for the next read.
  c10::Storage read_or_preview(const c10::Storage& storage);
  /// Waits for a storage's value if that has been launched. Null if it has not, or has failed.
  run::ValuePtr peek(const c10::Storage& storage);
  /// Makes `memory`, which nothing else may write, the whole of a storage. If that has a mark, the
  /// memory goes to its shards.
  void write(const c10::Storage& storage, c10::Storage memory,
             std::optional<run::IntegerRange> range = {},
             std::shared_ptr<const explain::Origin> origin = {});

  /// Runs `function(trace)` under the lock, which also guards every `Cell`.
  template <class Function>
  auto locked(Function function) {
    const std::scoped_lock lock(mutex_);
    return function(trace_);
  }

 private:
  explicit Session(int device);
  void await_job(uint64_t ticket);
  void await_collectives() const;

  const int device_;
  run::Executor& executor_;
  std::mutex mutex_;
  Trace trace_;
  StepDetector detector_;
  Forecaster forecaster_;
  compile::ProgramCache programs_;
  uint64_t last_fallible_ticket_ = 0;
  bool has_drained_ = false;  ///< a read has waited for the last job that was launched
};

}  // namespace lazuli::record
