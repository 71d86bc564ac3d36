#include "record/session.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "compile/runnable.h"
#include "record/interpreter.h"
#include "record/journal.h"
#include "record/lockstep.h"
#include "record/modes.h"
#include "record/profiler.h"
#include "record/startup.h"
#include "run/collectives/pending.h"
#include "run/executor.h"
#include "run/memory.h"
#include "run/threads.h"
#include "support/error.h"
#include "support/settings.h"
#include "support/timeline.h"

namespace lazuli::record {
namespace {

using run::Executor;

/// How many steps may be queued or running while the next is recorded.
constexpr uint64_t kRunAhead = 2;

void check_may_cut(Cut cut) {
  if (cut == Cut::kReplicas) return;
  for (const modes::MarkedStep& step : modes::marked_steps) {
    if (!step.full_graph) continue;
    fail("Unexpected execution inside the compiled function `", step.name,
         "`, which has full_graph=True: ",
         cut == Cut::kRead ? "a value is read on the host" : "sync() is called",
         ". Move that out of the function, or pass full_graph=False.");
  }
}

void await_compiles(const compile::Runnable& runnable) {
  for (const compile::Compiled& compiled : runnable.executables) {
    interpreter::wait_until([&](std::chrono::milliseconds patience) {
      return compiled.wait_for(patience) == std::future_status::ready;
    });
  }
  for (const std::string& message : compile::take_warnings()) interpreter::warn(message);
  try {
    for (const compile::Compiled& compiled : runnable.executables) compiled.get();
  } catch (const std::runtime_error& error) {
    fail(
        "A step could not be compiled, and runs on PyTorch's CPU kernels instead. Nothing is lost. "
        "Check the plugin and XLA_FLAGS, or set LAZULI_PLAN=aten to go without compiling.\n",
        error.what());
  }
}

void await_job(uint64_t ticket) {
  if (Executor::get().wait_for(ticket, {})) return;
  const timeline::Scope span("wait", "wait for the device");
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    return Executor::get().wait_for(ticket, patience);
  });
}

void await_arrival(const run::Value& value) {
  if (!value.arrival.valid()) return;
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    return value.arrival.wait_for(patience) == std::future_status::ready;
  });
}

std::vector<explain::OriginPtr> origins_of(const run::Job& job) {
  std::vector<explain::OriginPtr> origins;
  for (const ValueId input : job.graph->inputs) {
    if (job.values[input]->origin) origins.push_back(job.values[input]->origin);
  }
  return origins;
}

int threads_for(const plan::Program& program, Cut cut) {
  const int threads = at::get_num_threads();
  if (program.graph->in_lockstep()) return threads;  // Rounding depends on the number.
  return program.is_short && cut != Cut::kRead ? std::max(threads - 1, 1) : threads;
}

}  // namespace

Session& Session::get() {
  start();
  static auto* session = new Session;
  return *session;
}

void Session::record(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs,
                     bool in_backward) {
  const bool is_marked = !modes::marked_steps.empty();
  const bool is_whole = std::ranges::any_of(modes::marked_steps, &modes::MarkedStep::full_graph);
  node.in_lockstep = lockstep::admits(invocation, in_backward);
  std::unique_lock lock(mutex_);
  while (!trace_.graph().nodes.empty() && trace_.graph().in_lockstep() != node.in_lockstep) {
    lock.unlock();
    launch(Cut::kReplicas);
    lock.lock();
  }
  const auto due_cut = [&]() -> std::optional<Cut> {
    if (!is_whole && is_overfull(trace_)) return Cut::kOverfull;
    if (is_marked || !detector_.ends_before(trace_, *node.call, invocation, in_backward)) return {};
    return Cut::kDetected;
  };
  while (const std::optional<Cut> cut = due_cut()) {
    lock.unlock();
    launch(*cut);
    lock.lock();
  }
  trace_.append(std::move(node), invocation, outputs);
  forecaster_.follow(trace_);
  lock.unlock();
  if (modes::eager && !is_marked) launch(Cut::kEager);
}

void Session::launch(Cut cut, const std::function<void(Trace&)>& conclude) {
  journal::Launch entry(cut);
  ProfiledLaunch profiled;
  std::unique_lock lock(mutex_);
  if (conclude) conclude(trace_);
  if (trace_.graph().nodes.empty()) return entry.found_nothing();
  check_may_cut(cut);
  const bool may_fail = trace_.may_fail();
  run::Job job = trace_.finish(/*keep_all=*/settings().verify);
  entry.finished(job.graph, detector_.outline(), [&] { return origins_of(job); });
  detector_.reset();

  compile::ProgramCache::Choice choice;
  std::exception_ptr planning_error;
  try {
    choice = programs_.choose(job.graph, /*compile_now=*/!modes::marked_steps.empty());
    job.runnable = choice.runnable;
    job.threads = threads_for(choice.runnable->program, cut);
    for (const Operator* op : choice.runnable->program.fallbacks) ++fallback_counter(*op);
  } catch (...) {
    planning_error = std::current_exception();
  }
  forecaster_.conclude(job, /*is_awaited=*/cut == Cut::kRead && !choice.is_new);
  const uint64_t ticket = Executor::get().submit(std::move(job));
  if (may_fail) last_fallible_ticket_ = ticket;
  lock.unlock();

  run::dismiss_kernel_threads();
  if (planning_error) std::rethrow_exception(planning_error);
  entry.submitted();
  if (choice.is_new) {
    await_compiles(*choice.runnable);
    entry.compiled();
  }
  wait_for(profiled.is_on() ? ticket : ticket - std::min(ticket, kRunAhead));
  profiled.report();
}

void Session::wait_for(uint64_t ticket) {
  Executor& executor = Executor::get();
  await_job(ticket);
  if (!executor.has_failed_by(ticket) && !run::collectives::has_failed()) return;
  // All that was recorded since the failure has to be skipped before the user hears of it.
  {
    const std::scoped_lock lock(mutex_);
    if (!trace_.graph().nodes.empty()) executor.submit(trace_.finish(/*keep_all=*/false));
    detector_.reset();
  }
  await_job(executor.last_ticket());
  const std::exception_ptr unmet = run::collectives::take_error();
  if (const std::exception_ptr error = executor.take_error()) std::rethrow_exception(error);
  if (unmet) std::rethrow_exception(unmet);
}

void Session::wait() {
  interpreter::wait_until([](std::chrono::milliseconds patience) {
    return run::collectives::wait_for_at_most(0, patience);
  });
  wait_for(Executor::get().last_ticket());
}

void Session::wait_for_compiles() {
  const double start = now();
  for (const auto& runnable : locked([&](Trace&) { return programs_.compile_repeated(); })) {
    await_compiles(*runnable);
  }
  journal::note_compile_wait(start);
}

void Session::reset() {
  launch(Cut::kSync);
  wait();
  locked([&](Trace&) { programs_.clear(); });
  journal::reset();
}

c10::Storage Session::read(const c10::Storage& storage) {
  ++modes::host_transfers;
  std::unique_lock lock(mutex_);
  const run::ValuePtr value = cell_of(storage).value;
  if (trace_.may_fail() || (value && value->ticket == run::Value::kNotLaunched)) {
    lock.unlock();
    launch(Cut::kRead);
    lock.lock();
  }
  const uint64_t ticket = std::max(value ? value->ticket : 0, last_fallible_ticket_);
  lock.unlock();
  if (value) await_arrival(*value);
  wait_for(ticket);
  if (!value) return run::allocate_zeros(static_cast<int64_t>(storage.nbytes()));
  if (value->error) std::rethrow_exception(value->error);
  return value->memory;
}

void Session::write(const c10::Storage& storage, c10::Storage memory,
                    std::optional<run::IntegerRange> range, explain::OriginPtr origin) {
  ++modes::host_transfers;
  const std::scoped_lock lock(mutex_);
  Cell& cell = cell_of(storage);
  if (!cell.value) cell.birth = trace_.clock();
  cell.value =
      std::make_shared<run::Value>(run::Value{.bytes = static_cast<int64_t>(storage.nbytes()),
                                              .birth = cell.birth,
                                              .memory = std::move(memory),
                                              .range = range,
                                              .origin = std::move(origin)});
}

}  // namespace lazuli::record
