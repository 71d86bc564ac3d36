#include "python/dry_run.h"

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "python/interpreter.h"
#include "record/trace/session.h"
#include "run/device/array.h"
#include "run/device/dry_run.h"

namespace lazuli::python {

void bind_dry_run(py::module_& m) {
  using pjrt::Executable;
  py::class_<Executable, std::shared_ptr<Executable>>(m, "Executable")
      .def("temporary_bytes", &Executable::temporary_bytes)
      .def("operations", [](const Executable& it) {
        std::vector<std::tuple<std::string, std::string, int>> rows;
        for (const auto& [opcode, target, type] : it.operations())
          rows.emplace_back(opcode, target, type);
        return rows;
      });
  m.def("set_dry_run_listener", &set_dry_run_listener);
  m.def("take_dry_run_log", [] {
    const auto [launches, host_ops] = run::dry_run::take_log();
    py::list rows;
    for (const auto& [executable, resident, allocated] : launches)
      rows.append(py::make_tuple(executable, resident, allocated));
    return py::make_tuple(rows, host_ops);
  });
  m.def("is_known", [](const at::Tensor& tensor) {
    const run::ValuePtr value = record::Session::of(tensor.storage()).compute(tensor.storage());
    return static_cast<bool>(run::to_host(run::memory_of(*value)));
  });
}

}  // namespace lazuli::python
