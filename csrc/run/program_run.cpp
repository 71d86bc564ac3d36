#include "run/program_run.h"

#include "compile/runnable.h"
#include "explain/stopwatch.h"
#include "plan/base/cost.h"
#include "run/device/array.h"
#include "run/frame.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "run/recovery.h"
#include "support/clock.h"
#include "support/crowding.h"
#include "support/error.h"
#include "support/metrics.h"
#include "support/parallel.h"
#include "support/settings.h"

namespace lazuli::run {
namespace {

void run_instruction(const compile::Runnable& runnable, Frame& frame,
                     const plan::Instruction& instruction) {
  if (frame.play_role(instruction)) return;
  if (instruction.loop) return frame.call_loop(*instruction.loop, instruction.kernel);
  if (instruction.kernel) return frame.call_kernel(instruction);
  const Node& first = runnable.program.graph->nodes[instruction.nodes[0]];
  if (instruction.region == kNone && instruction.nodes.size() == 1)
    return frame.call_aten(first, instruction.last_uses);
  if (instruction.region == kNone) {
    for (const NodeId id : instruction.nodes) frame.call_aten(runnable.program.graph->nodes[id]);
    return;
  }
  frame.call_xla(runnable.program.regions[instruction.region],
                 *runnable.executables[instruction.region].get(), instruction.last_uses);
}

bool crowds(const Graph& graph, const plan::Instruction& instruction) {
  return instruction.wants_threads && instruction.region == kNone &&
         instruction.run_time > plan::cost::kWorthAtenThreads &&
         !graph.nodes[instruction.nodes[0]].call->has_effects;
}

}  // namespace

ProgramRun::ProgramRun(std::shared_ptr<const compile::Runnable> runnable, uint64_t clock,
                       int threads)
    : runnable_(std::move(runnable)),
      clock_(clock),
      threads_(threads),
      frame_(std::make_unique<Frame>(*runnable_->program.graph)) {}

ProgramRun::~ProgramRun() = default;

void ProgramRun::advance(const Chunk& chunk) {
  if (!frame_) return;
  const double start = now();
  try {
    frame_->set_numbers(number_count_, chunk.numbers);
    number_count_ += chunk.numbers.size();
    for (const auto& [id, value] : chunk.inputs) {
      c10::Storage& memory = (*frame_)[id];
      if (!value->arrival.valid()) memory = memory_of(*value);
      if (!memory || array_of(memory)) fail("An input is not there.");
    }
    explain::Stopwatch stopwatch;
    run_until(chunk.ready, stopwatch);
  } catch (...) {
    frame_ = nullptr;
    next_instruction_ = 0;
  }
  seconds_ahead_ += now() - start;
}

void ProgramRun::finish(Job& job, const compile::Binding* binding, Flight& flight,
                        explain::Stopwatch& stopwatch) {
  static metrics::Counter& head_starts = metrics::counter("HeadStarts");
  const plan::Program& program = runnable_->program;
  if (next_instruction_ > 0) ++head_starts;
  if (!frame_) frame_ = std::make_unique<Frame>(*program.graph);
  binding_ = binding;
  flight_ = &flight;
  frame_->attach(job);
  if (settings().verify)
    std::ranges::for_each(program.graph->inputs, [&](ValueId v) { keep_copy(v); });
  run_until(program.first_safe, stopwatch);
  frame_->own_inputs();
  run_until(program.instructions.size(), stopwatch);
  for (size_t i = 0; i < job.graph->outputs.size(); ++i) {
    const c10::Storage& memory = (*frame_)[program.graph->outputs[i]];
    job.values[job.graph->outputs[i]]->memory = memory ? memory : allocate(0);
  }
  frame_->settle_inputs();
}

void ProgramRun::recover(Job& job, Failures& failures, const std::exception_ptr& cause) {
  // Starting over is exact, but needs the inputs as they were.
  if (binding_ == nullptr && next_instruction_ > runnable_->program.first_safe &&
      frame_->owns_inputs())
    return resume_carefully(job, *frame_, next_instruction_, failures, cause);
  if (frame_) frame_->restore_inputs();
  frame_ = nullptr;
  run_carefully(job, failures, cause);
}

void ProgramRun::run_until(size_t end, explain::Stopwatch& stopwatch) {
  const plan::Program& program = runnable_->program;
  for (; next_instruction_ < end; ++next_instruction_) {
    const plan::Instruction& instruction = *program.instructions[next_instruction_];
    std::optional<Crowding> crowding;
    // In a head start, the rest of this very step waits for the recorder.
    if (frame_->is_attached() && crowds(*program.graph, instruction)) crowding.emplace();
    if (instruction.wants_threads) {
      instruction.region == kNone || binding_ != nullptr ? release_workers() : rest_workers();
    }
    const plan::Instruction* next =
        next_instruction_ + 1 < end ? program.instructions[next_instruction_ + 1].get() : nullptr;
    if (instruction.kernel && next != nullptr && next->loop && next->loop->is_epilogue &&
        !settings().verify) {
      frame_->call_kernel(instruction, next);
      conclude(instruction, stopwatch);
      conclude(*next, stopwatch);
      ++next_instruction_;
    } else if (binding_ != nullptr && instruction.region != kNone) {
      launch(instruction, stopwatch);
    } else if (!instruction.bodies.empty()) {
      run_bodies(instruction, stopwatch);
    } else {
      run_instruction(*runnable_, *frame_, instruction);
      conclude(instruction, stopwatch);
    }
  }
}

void ProgramRun::run_bodies(const plan::Instruction& instruction, explain::Stopwatch& stopwatch) {
  std::vector<compile::RunnablePtr> bodies;
  bodies.reserve(instruction.bodies.size());
  for (const auto& body : instruction.bodies)
    bodies.push_back(
        std::make_shared<const compile::Runnable>(compile::Runnable{.program = *body}));
  frame_->call_control(
      frame_->graph().nodes[instruction.nodes[0]], instruction.last_uses,
      [&](size_t body, Job& job) {
        ProgramRun(bodies[body], clock_, threads_).finish(job, nullptr, *flight_, stopwatch);
      });
  conclude(instruction, stopwatch);
}

void ProgramRun::launch(const plan::Instruction& region, explain::Stopwatch& stopwatch) {
  const plan::Program& program = runnable_->program;
  frame_->call_devices(*binding_, region.region, region.last_uses, *flight_);
  std::ranges::copy(region.nodes, std::back_inserter(flight_->untimed.nodes));
  const size_t next = next_instruction_ + 1;
  // An op on the host would wait for it anyway, and be charged for that.
  if (next < program.instructions.size() && program.instructions[next]->region == kNone &&
      !program.graph->nodes[program.instructions[next]->nodes[0]].call->has_effects) {
    flight_->done.wait();
    stopwatch.lap(program, std::exchange(flight_->untimed, {.region = 0}));
  }
  release_after(region);
}

void ProgramRun::conclude(const plan::Instruction& instruction, explain::Stopwatch& stopwatch) {
  release_after(instruction);
  stopwatch.lap(runnable_->program, instruction);
}

void ProgramRun::release_after(const plan::Instruction& instruction) {
  if (settings().verify) {
    for (const NodeId id : instruction.nodes) {
      for (const ValueId value : Graph::outputs_of(frame_->graph().nodes[id])) keep_copy(value);
    }
  }
  // Such a job starts over from its inputs, if it turns out to have failed.
  const bool keeps_inputs = binding_ != nullptr && binding_->is_chain;
  for (const ValueId value : instruction.last_uses) frame_->release(value, keeps_inputs);
}

void ProgramRun::keep_copy(ValueId value) {
  const c10::Storage& memory = (*frame_)[value];
  copies_.resize(frame_->graph().values.size());
  if (memory) copies_[value] = copy_of(to_host(memory), frame_->graph().values[value].bytes);
}

}  // namespace lazuli::run
