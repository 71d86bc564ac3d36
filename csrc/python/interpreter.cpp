#include "python/interpreter.h"

#include <map>
#include <optional>
#include <unordered_map>

#include "record/base/interpreter.h"
#include "support/error.h"

namespace py = pybind11;

namespace lazuli {
namespace {

/// Never destroyed: Python may be gone by then.
py::function& plugin_finder() {
  static auto* finder = new py::function;
  return *finder;
}

py::function& dry_run_listener() {
  static auto* listener = new py::function;
  return *listener;
}

/// Whose code it is. The plumbing is torch, torch_xla and Python's own library.
enum class Author : uint8_t { kPlumbing, kLibrary, kUser };

/// What is known of one code object, which is kept alive so that its address stays its own.
struct Code {
  py::object object;
  std::string file;
  Author author = Author::kUser;
  /// By their number, and the library's line that they have called.
  std::map<std::pair<int, const std::string*>, std::string> lines;

  const std::string* line_at(PyFrameObject* frame, const std::string* callee) {
    const int number = PyFrame_GetLineNumber(frame);
    std::string& line = lines[{number, callee}];
    if (line.empty()) line = concat(file, ':', number, callee ? " (in " + *callee + ')' : "");
    return &line;
  }
};

Author author_of(const py::object& globals, std::string_view file) {
  const py::object name = globals.attr("get")("__name__");
  const std::string package = py::isinstance<py::str>(name)
                                  ? name.attr("partition")(".")[py::int_(0)].cast<std::string>()
                                  : "";
  if (package == "torch" || package == "torch_xla" || file.starts_with("<eval_with_key>") ||
      py::handle(PySys_GetObject("stdlib_module_names")).contains(package)) {
    return Author::kPlumbing;
  }
  const auto is_in = [&](const char* folder) { return file.find(folder) != std::string::npos; };
  return is_in("/site-packages/") || is_in("/dist-packages/") ? Author::kLibrary : Author::kUser;
}

Code& code_of(PyFrameObject* frame) {
  static auto* known = new std::unordered_map<PyObject*, Code>;
  auto object =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  if (const auto found = known->find(object.ptr()); found != known->end()) return found->second;
  const py::object globals = py::handle(reinterpret_cast<PyObject*>(frame)).attr("f_globals");
  Code code{
      .object = object,
      .file = object.attr("co_filename").attr("encode")("utf-8", "replace").cast<std::string>()};
  code.author = author_of(globals, code.file);
  return known->emplace(object.ptr(), std::move(code)).first->second;
}

}  // namespace

void python::set_plugin_finder(py::function finder) { plugin_finder() = std::move(finder); }

void python::set_dry_run_listener(py::function listener) {
  dry_run_listener() = std::move(listener);
}

const std::string* python::users_line(py::handle innermost) {
  if (innermost && !PyFrame_Check(innermost.ptr())) throw py::type_error("Expected a frame.");
  const std::string* in_library = nullptr;
  auto held = py::reinterpret_borrow<py::object>(innermost);
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    Code& code = code_of(frame);
    if (code.author == Author::kUser) return code.line_at(frame, in_library);
    if (code.author == Author::kLibrary && !in_library) in_library = code.line_at(frame, nullptr);
    held = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return in_library;
}

namespace record::interpreter {

const std::string* current_line() {
  const py::gil_scoped_acquire gil;
  return python::users_line(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
}

void wait_until(const std::function<bool(std::chrono::milliseconds)>& is_done) {
  if (is_done(std::chrono::milliseconds(0))) return;
  let_python_run([&] {
    while (!is_done(std::chrono::milliseconds(50))) {
      const py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
  });
}

void let_python_run(const std::function<void()>& work) {
  std::optional<py::gil_scoped_release> released;
  if (PyGILState_Check() != 0) released.emplace();
  work();
}

void note_dry_job() {
  const py::gil_scoped_acquire gil;
  if (dry_run_listener()) dry_run_listener()(py::none());
}

void end_dry_run(const char* deed) {
  const py::gil_scoped_acquire gil;
  if (dry_run_listener()) dry_run_listener()(deed);
  fail("This is a dry run, and the script ", deed, ".");
}

pjrt::Plugin find_plugin() {
  const py::gil_scoped_acquire gil;
  if (!plugin_finder()) fail("Import torch_xla before using device \"xla\".");
  return plugin_finder()().cast<pjrt::Plugin>();
}

void warn(const std::string& message) {
  const py::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) != 0) throw py::error_already_set();
}

}  // namespace record::interpreter
}  // namespace lazuli
