#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "run/host/failure.h"
#include "run/host/job.h"

namespace lazuli::compile {
struct Binding;
}

namespace lazuli::plan {
struct Instruction;
}

namespace lazuli::explain {
class Stopwatch;
}

namespace lazuli::run {

class Frame;
struct Flight;

/// What has been recorded of a step since its last chunk, while it looks like an earlier one.
struct Chunk {
  std::shared_ptr<const compile::Runnable> runnable;  ///< of the earlier step
  uint64_t clock = 0;                                 ///< as its job will have it
  int threads = 1;
  std::vector<int64_t> numbers;
  std::vector<std::pair<ValueId, ValuePtr>> inputs;
  size_t ready = 0;  ///< how many instructions can run with these
};

/// One run of a program. It may begin while its step is still being recorded, and until then it
/// changes nothing, so a wrong guess only has to be dropped.
class ProgramRun {
 public:
  ProgramRun(std::shared_ptr<const compile::Runnable> runnable, uint64_t clock, int threads);
  ProgramRun(const ProgramRun&) = delete;
  ProgramRun& operator=(const ProgramRun&) = delete;
  ~ProgramRun();

  template <class Work>
  bool is_of(const Work& work) const {
    return work.runnable == runnable_ && work.clock == clock_ && work.threads == threads_;
  }

  /// Runs the instructions that can go ahead now. After an error it does no more, and `finish`
  /// starts over.
  void advance(const Chunk& chunk);
  /// Runs the rest, and gives the job its outputs. In device memory its regions need a `binding`,
  /// and the last of them are left in the `flight`.
  void finish(Job& job, const compile::Binding* binding, Flight& flight,
              explain::Stopwatch& stopwatch);
  /// After `finish` has raised `cause`: gives the job its outputs, as `run_carefully` does.
  void recover(Job& job, Failures& failures, const std::exception_ptr& cause);

  /// Under `LAZULI_VERIFY`, a copy of each input and of each value that an instruction has stored.
  const std::vector<c10::Storage>& copies() const { return copies_; }

  double seconds_ahead() const { return seconds_ahead_; }

 private:
  void run_until(size_t end, explain::Stopwatch& stopwatch);
  void run_bodies(const plan::Instruction& instruction, explain::Stopwatch& stopwatch);
  void launch(const plan::Instruction& region, explain::Stopwatch& stopwatch);
  void conclude(const plan::Instruction& instruction, explain::Stopwatch& stopwatch);
  void release_after(const plan::Instruction& instruction);
  void keep_copy(ValueId value);

  std::shared_ptr<const compile::Runnable> runnable_;
  const compile::Binding* binding_ = nullptr;
  Flight* flight_ = nullptr;
  uint64_t clock_;
  int threads_;
  std::unique_ptr<Frame> frame_;
  std::vector<c10::Storage> copies_;
  size_t next_instruction_ = 0;
  size_t number_count_ = 0;
  double seconds_ahead_ = 0;
};

}  // namespace lazuli::run
