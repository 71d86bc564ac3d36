#pragma once

#include <cstdint>
#include <future>

namespace lazuli::record {

/// The point that a device's work has been recorded up to.
class Event {
 public:
  /// It leaves the step whole, until it is asked about.
  explicit Event(int device);
  /// One that has a `time`. It ends the step, and waits for the collectives that are under way,
  /// since they belong to no job.
  static Event timed(int device);

  /// Whether the work before it is done. That is launched, or it never would be.
  bool query() const;
  /// Waits for that work, and raises its error if there is one.
  void synchronize() const;
  /// When the device got here, in seconds. It must have.
  double time() const { return time_.get(); }

 private:
  /// The ticket of the last job before it.
  uint64_t launch() const;

  int device_;
  uint64_t ticket_ = 0;  ///< of the job that the work is in, or will be
  std::shared_future<double> time_;
};

}  // namespace lazuli::record
