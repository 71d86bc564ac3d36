#include "python/export.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <variant>

#include "compile/compiler.h"
#include "record/base/interpreter.h"
#include "record/base/startup.h"
#include "record/trace/export.h"
#include "record/trace/foreign_module.h"
#include "record/trace/session.h"

namespace lazuli::python {
namespace {

/// A program is StableHLO as a string, or an HLO module as bytes.
using Source = std::variant<py::bytes, py::str>;

std::pair<std::string, pjrt::Format> read_source(const Source& source) {
  if (const auto* module = std::get_if<py::bytes>(&source))
    return {module->cast<std::string>(), pjrt::Format::kHlo};
  return {std::get<py::str>(source).cast<std::string>(), pjrt::Format::kStableHlo};
}

void compile_uncached(const Source& source, pjrt::Flags flags) {
  record::start();
  const auto program = read_source(source);
  const pjrt::Target target{.devices = {compile::client()->device_id(0)},
                            .flags = std::move(flags),
                            .format = program.second};
  record::interpreter::let_python_run([&] { compile::client()->compile(program.first, target); });
}

uintptr_t value_id(const at::Tensor& tensor) {
  return record::Session::of(tensor.storage()).locked([&](record::Trace&) {
    return reinterpret_cast<uintptr_t>(record::cell_of(tensor).value.get());
  });
}

}  // namespace

void bind_export(py::module_& m) {
  using record::exporting::Tensors;
  m.def("export_pending", &record::exporting::of_pending);
  m.def("export_function",
        [](const std::function<Tensors(const Tensors&)>& function, const Tensors& examples) {
          auto [stablehlo, has_checks] = record::exporting::of_function(function, examples);
          return std::pair(std::move(stablehlo), has_checks);
        });
  m.def("placeholder", &record::exporting::placeholder);
  m.def("value_id", &value_id);
  m.def("compile_uncached", &compile_uncached);
  py::class_<record::ForeignModule>(m, "Module")
      .def(py::init([](const Source& source) {
        return std::make_from_tuple<record::ForeignModule>(read_source(source));
      }))
      .def("__call__", &record::ForeignModule::operator());
}

}  // namespace lazuli::python
