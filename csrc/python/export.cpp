#include "python/export.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "record/trace/export.h"

namespace lazuli::python {

void bind_export(py::module_& m) {
  using record::exporting::Tensors;
  m.def("export_pending", &record::exporting::of_pending);
  m.def("export_function",
        [](const std::function<Tensors(const Tensors&)>& function, const Tensors& examples) {
          auto [stablehlo, has_checks] = record::exporting::of_function(function, examples);
          return std::pair(std::move(stablehlo), has_checks);
        });
}

}  // namespace lazuli::python
