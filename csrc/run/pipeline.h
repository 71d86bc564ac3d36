#pragma once

#include <deque>
#include <memory>

#include "compile/binding.h"
#include "explain/stopwatch.h"
#include "run/device/flight.h"
#include "run/host/failure.h"

namespace lazuli::run {

/// The jobs that the devices have been given and that are not known to have succeeded, the oldest
/// first. A job that is launched behind one with checks is *gated*: it gets their verdict on the
/// devices, and leaves its inputs as they were if that is bad. So all can be taken back. If the
/// device itself fails, what they were donated is lost.
class Pipeline {
 public:
  struct Entry {
    Job job;
    Flight flight;
    std::unique_ptr<explain::Stopwatch> stopwatch;
    /// Once it is taken out: why it has to run again, op by op, and whether the device has failed.
    std::exception_ptr cause;
    bool is_of_device = false;
  };

  bool is_empty() const { return entries_.empty(); }
  /// Whether `take` would not wait.
  bool can_take() const { return !is_empty() && entries_.front().flight.done.is_over(); }

  /// Whether its jobs have to run again. None may be added until all are taken.
  bool is_taken_back() const { return !is_empty() && entries_.front().cause; }

  /// A job has been launched with this binding.
  void note(const compile::Binding& binding);
  /// Whether one of the last few jobs had checks. It depends on no timing.
  bool follows_checks() const { return jobs_since_checks_ < kRemembered; }
  void forget_checks() { jobs_since_checks_ = kRemembered; }
  /// Whether this binding may be launched now.
  bool admits(const compile::Binding& binding) const;
  /// What it is to take as its gate, if it takes one.
  c10::Storage gate_for(const compile::Binding& binding);

  void add(Entry entry);
  /// Waits for the oldest job. If that has failed, it and all later ones get their inputs back, and
  /// each will come with a `cause`.
  Entry take();

 private:
  static constexpr int kRemembered = 2;

  const Flight* last_with_checks() const;
  void take_back(const std::exception_ptr& cause, bool is_of_device);

  std::deque<Entry> entries_;
  int jobs_since_checks_ = kRemembered;
  c10::Storage open_gate_;
};

}  // namespace lazuli::run
