// The module `torch_xla._lazuli`. Its stub file has the contracts.

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "compile/compiler.h"
#include "plan/planner.h"
#include "python/autocast.h"
#include "python/control.h"
#include "python/devices.h"
#include "python/dry_run.h"
#include "python/export.h"
#include "python/replicas.h"
#include "python/reports.h"
#include "record/base/interpreter.h"
#include "record/base/modes.h"
#include "record/base/profiler.h"
#include "record/base/startup.h"
#include "record/dispatch/narrowing.h"
#include "record/dispatch/recorder.h"
#include "record/dispatch/sparse/kernels.h"
#include "record/dispatch/transfer.h"
#include "record/dispatch/views.h"
#include "record/trace/inspection.h"
#include "record/trace/replay.h"
#include "record/trace/session.h"
#include "run/executor.h"
#include "support/settings.h"
#include "support/thread.h"

namespace lazuli::python {
namespace {

using record::Session;

/// An error on one device does not keep the others from their turn.
template <class Action>
void for_each(const std::vector<Session*>& sessions, const Action& action) {
  std::exception_ptr first;
  for (Session* session : sessions) {
    try {
      std::invoke(action, *session);
    } catch (const py::error_already_set&) {
      throw;
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

void launch() {
  if (!record::is_started()) return;
  for_each(Session::of_this_thread(/*lately=*/true),
           [](Session& session) { session.launch(record::Cut::kSync); });
}

void wait(const std::vector<int>& devices) {
  if (!record::is_started()) return;
  std::vector<Session*> sessions;
  sessions.reserve(devices.size());
  for (const int device : devices) sessions.push_back(&Session::get(device));
  for_each(devices.empty() ? Session::of_this_thread(/*lately=*/false) : sessions, &Session::wait);
}

/// Python ends a daemon thread that wants the GIL during its exit by unwinding the thread's stack,
/// and a C++ destructor there turns that into an abort. Our last wait wakes such threads at just
/// that time. So they stop where they are, as in Python 3.14.
void let_daemons_stop() {
  static const ThreadId exiting = this_thread();
  static const std::terminate_handler previous = std::set_terminate([] {
    while (Py_IsInitialized() == 0 && this_thread() != exiting) pause();
    previous();
  });
}

bool shut_down() {
  if (!record::is_started() || record::is_forked()) return false;
  let_daemons_stop();
  for (Session* session : Session::all()) session->executor().stop_waiting_for_compiles();
  const bool is_compiling = compile::abandon();
  // The plugin's static destructors must not run under a compile, so the process ends before them.
  if (is_compiling) {
    on_exit(
        [](int status, void* /*unused*/) {
          std::fflush(nullptr);
          std::_Exit(status);
        },
        nullptr);
  }
  for (const std::string& message : compile::take_warnings()) record::interpreter::warn(message);
  for_each(Session::all(), [](Session& session) {
    session.wait();
    session.warn_of_unheard_errors(/*at_exit=*/true);
  });
  return is_compiling;
}

void bind_steps(py::module_& m) {
  m.def("launch", &launch);
  m.def("wait", &wait, py::arg("devices") = std::vector<int>());
  m.def("compute",
        [](const at::Tensor& tensor) { Session::of(tensor.storage()).compute(tensor.storage()); });
  m.def("read_launched", &record::read_launched);
  m.def("wait_for_compiles", [] {
    if (record::is_started())
      for_each(Session::of_this_thread(/*lately=*/false), &Session::wait_for_compiles);
  });
  m.def("set_eager_mode", [](bool enabled) { record::modes::eager = enabled; });
  m.def("is_eager_mode",
        [] { return record::modes::eager && record::modes::marked_steps.empty(); });
  m.def("keep_unused_results",
        [](bool enabled) { return std::exchange(record::modes::keeps_unused_results, enabled); });
  m.def("ops_recorded", [] {
    uint64_t count = 0;
    for (Session* session : Session::all())
      count += session->locked(std::mem_fn(&record::Trace::clock));
    return count;
  });
  m.def("enter_step", [](bool full_graph, std::string name) {
    record::modes::marked_steps.push_back({full_graph, std::move(name)});
  });
  m.def("leave_step", [] {
    if (!record::modes::marked_steps.empty()) record::modes::marked_steps.pop_back();
  });
  py::class_<record::Replay>(m, "Replay")
      .def_static("capture", &record::Replay::capture)
      .def("__call__", &record::Replay::operator());
}

void bind_runtime(py::module_& m) {
  m.def("start", &record::start);
  m.def("is_started", &record::is_started);
  m.def("shut_down", &shut_down);
  m.def("reload_settings", [] {
    for_each(Session::all(), &Session::reset);
    reload_settings();
    plan::check_disabled(Machine::current());
  });
  m.def("use_disk_cache", &compile::use_disk_cache);
  m.def("set_compile_flags", [](pjrt::Flags flags) {
    record::start();
    for_each(Session::all(), &Session::reset);
    compile::set_flags(std::move(flags));
  });
  m.def("cached_programs", &compile::cached_programs);
  m.def("set_narrowing", &record::set_narrowing);
  m.def("resize_storage", &record::resize_storage);
}

void bind_inspection(py::module_& m) {
  m.def("tensor_id", [](const at::Tensor& tensor) { return record::cell_of(tensor).address; });
  m.def("errors_raised", &Session::errors_raised);
  m.def("holds_error", [](const at::Tensor& tensor) {
    return Session::of(tensor.storage()).holds_error(tensor.storage());
  });
  m.def("graph_text", &record::graph_text);
  m.def("graph_dot", &record::graph_dot);
  m.def("stablehlo_text", &record::stablehlo_text);
  m.def("lowered_ops", &lower::lowered_names);
}

}  // namespace

PYBIND11_MODULE(_lazuli, m) {
  py::register_local_exception_translator(
      // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
      [](std::exception_ptr error) { torch::translate_exception_to_python(error); });
  record::claim_composite_ops();
  record::sparse::claim_ops();
  record::follow_annotations();
  bind_steps(m);
  bind_runtime(m);
  bind_autocast(m);
  bind_control(m);
  bind_devices(m);
  bind_inspection(m);
  bind_dry_run(m);
  bind_export(m);
  bind_reports(m);
  bind_replicas(m);
}

}  // namespace lazuli::python
