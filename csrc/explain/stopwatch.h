#pragma once

#include <optional>
#include <span>
#include <vector>

#include "explain/ledger.h"
#include "plan/base/program.h"

namespace lazuli::explain {

/// Times one job on the executor's thread, for the ledger and the timeline.
class Stopwatch {
 public:
  Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  /// Until `time` the device was busy with earlier jobs.
  void skip_to(double time);
  double start() const { return start_; }
  /// This instruction has run since the last lap.
  void lap(const plan::Program& program, const plan::Instruction& instruction);

 private:
  void add(const Entry& entry, double seconds);

  double start_;
  double lap_start_;
  std::vector<Charge> charges_;
};

/// Times the two halves of one collective, on the thread that carries it out.
class CollectiveWatch {
 public:
  CollectiveWatch(std::string_view name, Label line);
  /// All ranks have come. `late_rank` is the last of them, if this one had to wait.
  void met(std::optional<int> late_rank);
  void exchanged();

 private:
  void lap(const Entry& entry, std::string_view name);

  std::string_view name_;
  Label line_;
  double start_;
  double device_time_;
};

}  // namespace lazuli::explain
