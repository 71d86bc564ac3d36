#include "python/reports.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <array>

#include "compile/compiler.h"
#include "explain/graph_views.h"
#include "pjrt/profiler.h"
#include "python/interpreter.h"
#include "record/base/interpreter.h"
#include "record/base/journal.h"
#include "record/base/startup.h"
#include "record/trace/inspection.h"
#include "support/metrics.h"
#include "support/timeline.h"

namespace py = pybind11;
using namespace py::literals;  // NOLINT(google-build-using-namespace)

namespace lazuli::python {
namespace {

using explain::text_of;
using record::journal::CutReport;

py::dict figures() {
  const explain::Figures figures = explain::figures();
  py::list tallies, steps;
  for (const auto& [entry, tally] : figures.tallies) {
    py::list examples;
    for (const auto& [text, line] : tally.examples)
      examples.append(py::make_tuple(text, text_of(line)));
    tallies.append(py::dict("cost"_a = name_of(entry.cost), "line"_a = text_of(entry.line),
                            "subject"_a = text_of(entry.subject), "count"_a = tally.amount.count,
                            "seconds"_a = tally.amount.seconds, "bytes"_a = tally.amount.bytes,
                            "peak"_a = tally.peak, "first_step"_a = tally.first_step,
                            "last_step"_a = tally.last_step, "examples"_a = examples));
  }
  for (const auto& [count, seconds, compiles] : figures.steps) {
    steps.append(py::make_tuple(count, seconds, compiles));
  }
  return py::dict(
      "seconds"_a = figures.seconds, "first_step_seconds"_a = figures.first_step_seconds,
      "device_seconds"_a = figures.device_seconds, "tallies"_a = tallies, "steps"_a = steps);
}

void bind_metrics(py::module_& m) {
  m.def("counters", &metrics::counters);
  m.def("increment_counter",
        [](const std::string& name, int64_t amount) { metrics::counter(name) += amount; });
  m.def("metrics", [] {
    static constexpr std::array kUnits{"ns", "bytes", "count"};
    py::dict all;
    for (const auto& [name, samples] : metrics::metrics()) {
      all[py::str(name)] = py::make_tuple(kUnits.at(static_cast<size_t>(samples.unit)),
                                          samples.count, samples.sum, samples.latest);
    }
    return all;
  });
  m.def("clear_counters", &metrics::clear_counters);
  m.def("clear_metrics", &metrics::clear_metrics);
}

void bind_ledger(py::module_& m) {
  m.def("figures", &figures);
  m.def("reset_figures", &explain::reset);
  m.def("is_stalled", &record::journal::is_stalled);
  m.def("note_whereabouts", &record::journal::note_whereabouts);
  m.def("users_line", [](const py::handle& frame) { return text_of(users_line(frame)); });
  m.def("note_loader_wait", &record::journal::note_loader_wait);
}

/// A user's names may be any bytes.
py::object decoded(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "backslashreplace");
}

void bind_timeline(py::module_& m) {
  py::class_<timeline::Recording>(m, "Recording")
      .def(py::init())
      .def_readonly_static("MAX_SPANS", &timeline::Recording::kMaxSpans)
      .def("take", [](timeline::Recording& recording) {
        py::list spans;
        for (const auto& [category, name, detail, start, end, thread, job] : recording.take()) {
          spans.append(
              py::make_tuple(category, decoded(name), decoded(detail), start, end, thread, job));
        }
        return spans;
      });
}

void bind_plugin_profiler(py::module_& m) {
  m.def("plugin_has_profiler", [] {
    return record::is_started() && !record::is_forked() &&
           pjrt::Profiler::is_offered_by(*compile::client());
  });
  py::class_<pjrt::Profiler>(m, "PluginProfiler")
      .def(py::init([](int host_level, int device_level) {
        record::start();
        std::unique_ptr<pjrt::Profiler> profiler;
        record::interpreter::let_python_run([&] {
          profiler = std::make_unique<pjrt::Profiler>(*compile::client(), host_level, device_level);
        });
        return profiler;
      }))
      .def("stop", [](pjrt::Profiler& profiler) {
        std::string space;
        record::interpreter::let_python_run([&] { space = profiler.stop(); });
        return py::bytes(space);
      });
}

void bind_cuts(py::module_& m) {
  m.def("graph_hash", [](const std::vector<at::Tensor>& tensors) {
    const Hash hash = record::graph_hash(tensors);
    return std::pair(hash.high(), hash.low());
  });
  m.def("observe_cuts", &record::journal::observe_cuts);
  py::class_<CutReport>(m, "CutReport")
      .def_readonly("cause", &CutReport::cause)
      .def_readonly("op", &CutReport::op)
      .def_readonly("is_new", &CutReport::is_new)
      .def_readonly("difference", &CutReport::difference)
      .def("identity",
           [](const CutReport& cut) {
             const Graph& graph = *cut.graph;
             return std::tuple(graph.hash.high(), graph.hash.low(), graph.inputs.size(),
                               graph.outputs.size());
           })
      .def("footprint",
           [](const CutReport& cut) {
             const auto [inputs, outputs, aliased, intermediates] = explain::footprint(*cut.graph);
             return std::tuple(inputs, outputs, aliased, intermediates);
           })
      .def("as_text", [](const CutReport& cut) { return explain::as_text(*cut.graph); })
      .def("as_dot", [](const CutReport& cut) { return explain::as_dot(*cut.graph); })
      .def("as_stablehlo", [](const CutReport& cut) { return explain::as_stablehlo(cut.graph); });
}

}  // namespace

void bind_reports(py::module_& m) {
  bind_metrics(m);
  bind_ledger(m);
  bind_timeline(m);
  bind_plugin_profiler(m);
  bind_cuts(m);
}

}  // namespace lazuli::python
