#include "python/control.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "record/base/generator.h"
#include "record/base/iterations.h"
#include "record/trace/control.h"

namespace lazuli::python {

void bind_control(py::module_& m) {
  m.def("enter_iteration", &record::iterations::enter);
  m.def("leave_iteration", &record::iterations::leave);
  m.def("draw_as_in", &record::draw_as_in);
  m.def("while_loop", &record::control::while_loop);
  m.def("cond", &record::control::cond);
  py::class_<record::control::Routine>(m, "Routine")
      .def_static("capture", &record::control::Routine::capture)
      .def_property_readonly("may_draw", &record::control::Routine::may_draw)
      .def("equals", &record::control::Routine::equals)
      .def("__call__", &record::control::Routine::operator());
}

}  // namespace lazuli::python
