#include "python/interpreter.h"

#include <optional>
#include <unordered_map>

#include "record/interpreter.h"
#include "support/error.h"

namespace py = pybind11;

namespace lazuli {
namespace {

/// Never destroyed: Python may be gone by then.
py::function& plugin_finder() {
  static auto* finder = new py::function;
  return *finder;
}

/// What is known of one code object, which is kept alive so that its address stays its own.
struct Code {
  py::object object;
  std::string file;
  bool is_users = false;
  std::unordered_map<int, std::string> lines;
};

bool is_in_package(const py::object& globals, const std::string& package) {
  const py::object name = globals.attr("get")("__name__");
  return py::isinstance<py::str>(name) &&
         (name.cast<std::string>() + '.').starts_with(package + '.');
}

Code& code_of(PyFrameObject* frame) {
  static auto* known = new std::unordered_map<PyObject*, Code>;
  auto object =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  if (const auto found = known->find(object.ptr()); found != known->end()) return found->second;
  const py::object globals = py::handle(reinterpret_cast<PyObject*>(frame)).attr("f_globals");
  Code code{
      .object = object,
      .file = object.attr("co_filename").attr("encode")("utf-8", "replace").cast<std::string>(),
      .is_users = !is_in_package(globals, "torch") && !is_in_package(globals, "torch_xla")};
  return known->emplace(object.ptr(), std::move(code)).first->second;
}

}  // namespace

void python::set_plugin_finder(py::function finder) { plugin_finder() = std::move(finder); }

namespace record::interpreter {

const std::string* current_line() {
  const py::gil_scoped_acquire gil;
  auto held = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    if (Code& code = code_of(frame); code.is_users) {
      const int number = PyFrame_GetLineNumber(frame);
      std::string& line = code.lines[number];
      if (line.empty()) line = concat(code.file, ':', number);
      return &line;
    }
    held = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return nullptr;
}

void wait_until(const std::function<bool(std::chrono::milliseconds)>& is_done) {
  if (is_done(std::chrono::milliseconds(0))) return;
  std::optional<py::gil_scoped_release> released;
  if (PyGILState_Check() != 0) released.emplace();
  while (!is_done(std::chrono::milliseconds(50))) {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
}

std::string find_plugin() {
  const py::gil_scoped_acquire gil;
  if (!plugin_finder()) fail("Import torch_xla before using device \"xla\".");
  return plugin_finder()().cast<std::string>();
}

void warn(const std::string& message) {
  const py::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) != 0) throw py::error_already_set();
}

}  // namespace record::interpreter
}  // namespace lazuli
