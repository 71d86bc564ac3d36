#include "record/trace/session.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "compile/runnable.h"
#include "plan/base/cost.h"
#include "record/base/interpreter.h"
#include "record/base/journal.h"
#include "record/base/modes.h"
#include "record/base/profiler.h"
#include "record/base/startup.h"
#include "record/trace/lockstep.h"
#include "record/trace/preview.h"
#include "run/collectives/pending.h"
#include "run/device/array.h"
#include "run/executor.h"
#include "run/host/memory.h"
#include "run/host/rearranged.h"
#include "support/crowding.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/parallel.h"
#include "support/settings.h"
#include "support/thread.h"
#include "support/timeline.h"

namespace lazuli::record {
namespace {

using run::Executor;

std::atomic<int64_t> raised_errors = 0;

/// How many steps may be queued or running while the next is recorded.
constexpr uint64_t kRunAhead = 2;

std::array<std::atomic<Session*>, kMaxDevices> sessions;
thread_local std::bitset<kMaxDevices> recorded_lately, recorded_ever;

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

void report_compile(const std::exception_ptr& error) {
  for (const std::string& message : compile::take_warnings()) interpreter::warn(message);
  if (!error) return;
  if (settings().is_dry_run)
    fail("A step could not be compiled. ", run::collectives::message_of(error));
  fail(
      "A step could not be compiled, and runs on PyTorch's CPU kernels instead. Nothing is lost. "
      "Check the plugin and XLA_FLAGS, or set LAZULI_PLAN=aten to go without compiling.\n",
      run::collectives::message_of(error));
}

void await_compiles(const compile::Runnable& runnable) {
  std::exception_ptr error;
  for (const compile::Compiled& compiled : runnable.executables) {
    interpreter::wait_until([&](std::chrono::milliseconds patience) {
      return compiled.wait_for(patience) == std::future_status::ready;
    });
    try {
      compiled.get();
    } catch (const std::runtime_error&) {
      if (!error) error = std::current_exception();
    }
  }
  report_compile(error);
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

/// Whether a program is over before the executor's thread would have taken it and answered.
bool is_quicker_than_waking(const compile::Runnable& runnable) {
  const plan::Program& program = runnable.program;
  const auto is_plain = [](const Node& node) { return !node.call->has_effects; };
  return program.run_time < plan::cost::kHandover && !flushes_subnormals() &&
         program.regions.empty() && !settings().device_memory && !program.graph->in_lockstep() &&
         std::ranges::all_of(program.graph->nodes, is_plain) &&
         std::ranges::none_of(plan::pointees(program.instructions),
                              &plan::Instruction::wants_threads);
}

int threads_for(const plan::Program& program, Cut cut) {
  const int threads = at::get_num_threads();
  if (program.graph->in_lockstep()) return threads;  // Rounding depends on the number.
  const double recording = cut == Cut::kReplay ? plan::cost::kHandover
                                               : plan::cost::recording(program.graph->nodes.size());
  const bool is_short = program.run_time < recording && cut != Cut::kRead;
  const bool spares_one =
      fills_cores(threads) && plan::cost::can_spare_a_thread(program.run_time, threads);
  return is_short || spares_one ? std::max(threads - 1, 1) : threads;
}

}  // namespace

Session::Session(int device)
    : device_(device), executor_(*new Executor(device)), programs_(device) {}

Session& Session::get(int device) {
  start();
  if (device < 0 || device >= started_devices()) check_device(device);
  if (Session* known = sessions[device]) return *known;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!sessions[device]) sessions[device] = new Session(device);
  return *sessions[device];
}

std::vector<Session*> Session::all() {
  std::vector<Session*> used;
  std::ranges::copy_if(sessions, std::back_inserter(used), [](Session* s) { return s != nullptr; });
  return used;
}

std::vector<Session*> Session::of_this_thread(bool lately) {
  recorded_ever |= recorded_lately;
  const auto chosen = lately ? std::exchange(recorded_lately, {}) : recorded_ever;
  std::vector<Session*> own{&get()};
  for (int device = 0; device < started_devices(); ++device) {
    if (chosen[device] && device != current_device) own.push_back(&get(device));
  }
  return own;
}

void Session::record(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs,
                     bool in_backward) {
  give_way();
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
    return iterations::is_repeating() ? std::nullopt : std::optional(Cut::kDetected);
  };
  while (const std::optional<Cut> cut = due_cut()) {
    lock.unlock();
    launch(*cut);
    lock.lock();
  }
  trace_.append(std::move(node), invocation, outputs);
  forecaster_.follow(trace_, executor_);
  recorded_lately[device_] = true;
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
  // A region hides what it computes on the way, and to verify it op by op changes how it fuses.
  run::Job job = trace_.finish(/*keep_all=*/settings().verify && settings().plan == Plan::kXla);
  timeline::turn_to_job(device_, job.clock);
  entry.finished(job, detector_.outline(), [&] { return origins_of(job); });
  detector_.reset();

  compile::ProgramCache::Choice choice;
  std::exception_ptr planning_error;
  try {
    choice = programs_.choose(job.graph, /*compile_now=*/!modes::marked_steps.empty(),
                              /*is_replayed=*/cut == Cut::kReplay, forecaster_.draft_for(job));
    job.runnable = choice.runnable;
    job.threads = threads_for(choice.runnable->program, cut);
    for (const Operator* op : choice.runnable->program.fallbacks) ++fallback_counter(*op);
  } catch (...) {
    planning_error = std::current_exception();
  }
  const bool is_tiny =
      !planning_error && cut == Cut::kRead && is_quicker_than_waking(*job.runnable);
  if (is_tiny) job.threads = 1;
  const bool is_awaited = std::exchange(has_drained_, false) || cut == Cut::kRead;
  forecaster_.conclude(job, is_awaited && !is_tiny && !choice.is_new && !settings().device_memory);
  const bool runs_here = is_tiny && !timeline::is_on();
  const uint64_t ticket = executor_.submit(std::move(job), /*wakes=*/!runs_here);
  if (may_fail) last_fallible_ticket_ = ticket;
  lock.unlock();
  runs_here ? executor_.run_here(ticket) : dismiss_workers();
  if (planning_error) std::rethrow_exception(planning_error);
  entry.submitted();
  compile::Bindings* bindings = choice.runnable->bindings.get();
  if (choice.is_new) {
    // For device memory it is the executor that asks for the compiles.
    bindings != nullptr ? await_job(ticket) : await_compiles(*choice.runnable);
    entry.compiled();
  }
  if (settings().is_dry_run) await_job(ticket);
  if (bindings != nullptr) report_compile(bindings->take_error());
  if (settings().is_dry_run) interpreter::note_dry_job();
  wait_for(profiled.is_on() ? ticket : ticket - std::min(ticket, kRunAhead));
  profiled.report();
}

void Session::await_job(uint64_t ticket) {
  if (executor_.wait_for(ticket, {})) return;
  const timeline::Scope span("wait", "wait for the device");
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    if (executor_.wait_for(ticket, patience)) return true;
    run::collectives::check_is_not_stranded(device_);
    return false;
  });
}

void Session::wait_for(uint64_t ticket) {
  await_job(ticket);
  warn_of_unheard_errors(/*at_exit=*/false);
  if (!executor_.has_failed_by(ticket) && !run::collectives::has_failed(device_)) return;
  // All that was recorded since the failure has to be skipped before the user hears of it.
  {
    const std::scoped_lock lock(mutex_);
    if (!trace_.graph().nodes.empty()) executor_.submit(trace_.finish(/*keep_all=*/false));
    detector_.reset();
  }
  await_job(executor_.last_ticket());
  ++raised_errors;
  const std::exception_ptr unmet = run::collectives::take_error(device_);
  if (const std::exception_ptr error = executor_.take_error()) std::rethrow_exception(error);
  if (unmet) std::rethrow_exception(unmet);
}

int64_t Session::errors_raised() { return raised_errors; }

bool Session::holds_error(const c10::Storage& storage) {
  const std::scoped_lock lock(mutex_);
  const run::ValuePtr& value = cell_of(storage).value;
  return value && !value->arrival.valid() && executor_.wait_for(value->ticket, {}) && value->error;
}

void Session::warn_of_unheard_errors(bool at_exit) {
  const auto errors = locked([&](const Trace& trace) {
    // More ops of a thread that has failed may be in the trace, and have to be cancelled too.
    return at_exit || trace.graph().nodes.empty() ? executor_.take_unheard_errors(at_exit)
                                                  : std::vector<std::exception_ptr>();
  });
  for (const std::exception_ptr& error : errors) {
    interpreter::warn(
        "An op of another thread failed, which never read a result. From that op on, "
        "its writes were cancelled. " +
        run::collectives::message_of(error));
  }
}

void Session::await_collectives() const {
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    return run::collectives::wait_for_at_most(device_, 0, patience);
  });
}

void Session::wait() {
  await_collectives();
  wait_for(executor_.last_ticket());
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
  executor_.start_afresh();
  journal::reset();
}

run::ValuePtr Session::compute(const c10::Storage& storage) {
  modes::forbid_apart("it needs a tensor's values on the host, as when a shape depends on them");
  ++modes::host_transfers;
  std::unique_lock lock(mutex_);
  run::ValuePtr value = cell_of(storage).value;
  if (trace_.may_fail() || (value && value->ticket == run::Value::kNotLaunched)) {
    lock.unlock();
    launch(Cut::kRead);
    lock.lock();
  }
  const uint64_t ticket = std::max(value ? value->ticket : 0, last_fallible_ticket_);
  has_drained_ |= ticket > 0 && ticket == executor_.last_ticket();
  lock.unlock();
  if (value) await_arrival(*value);
  // A download would wait for the collective itself, and deafly.
  if (value && value->arrival.valid() && run::array_of(run::memory_of(*value))) await_collectives();
  wait_for(ticket);
  if (value && value->error) std::rethrow_exception(value->error);
  if (value) return value;
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  return std::make_shared<run::Value>(
      run::Value{.bytes = bytes, .memory = run::allocate_zeros(bytes)});
}

c10::Storage Session::contents_of(run::Value& value) {
  c10::Storage memory = run::memory_of(value);
  const bool is_rearranged = run::rearranged_of(memory) != nullptr;
  try {
    memory = run::to_host(memory);
    if (is_rearranged) run::relocate(value, memory);  // One read is often the first of many.
  } catch (const pjrt::Error& error) {
    std::rethrow_exception(run::translated(error));
  }
  if (!memory && settings().is_dry_run) interpreter::end_dry_run("needs a tensor's values");
  return memory;
}

c10::Storage Session::read_or_preview(const c10::Storage& storage) {
  static metrics::Counter& previews = metrics::counter("Previews");
  if (settings().plan != Plan::kAuto || settings().device_memory || modes::is_apart() ||
      !modes::marked_steps.empty() || flushes_subnormals())
    return read(storage);
  std::unique_lock lock(mutex_);
  const run::ValuePtr& value = cell_of(storage).value;
  const std::optional<Preview> preview = value ? Preview::of(trace_, *value) : std::nullopt;
  const uint64_t ticket = std::max(preview ? preview->ticket() : 0, last_fallible_ticket_);
  lock.unlock();
  if (!preview) return read(storage);
  ++modes::host_transfers;
  ++previews;
  wait_for(ticket);
  const c10::Storage memory = preview->run();
  return memory ? memory : read(storage);
}

run::ValuePtr Session::peek(const c10::Storage& storage) {
  std::unique_lock lock(mutex_);
  run::ValuePtr value = cell_of(storage).value;
  if (!value || value->ticket == run::Value::kNotLaunched) return nullptr;
  lock.unlock();
  await_arrival(*value);
  await_job(value->ticket);
  return value->error ? nullptr : value;
}

void Session::write(const c10::Storage& storage, c10::Storage memory,
                    std::optional<run::IntegerRange> range, explain::OriginPtr origin) {
  ++modes::host_transfers;
  std::unique_lock lock(mutex_);
  Cell& cell = cell_of(storage);
  if (cell.value) modes::forbid_apart("it overwrites a tensor with data from the host");
  if (cell.mark && std::cmp_not_equal(cell.mark->type.bytes(), storage.nbytes()))
    cell.mark = nullptr;
  if (const FormPtr mark = cell.mark; mark && settings().spmd) {
    lock.unlock();
    memory = run::to_devices(memory, mark, compile::devices_behind(device_));
    lock.lock();
  }
  if (!cell.value) cell.birth = trace_.clock();
  cell.value =
      std::make_shared<run::Value>(run::Value{.bytes = static_cast<int64_t>(storage.nbytes()),
                                              .birth = cell.birth,
                                              .memory = std::move(memory),
                                              .range = range,
                                              .origin = std::move(origin)});
}

}  // namespace lazuli::record
