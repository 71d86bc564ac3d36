#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

void bind_dry_run(pybind11::module_& m);

}  // namespace lazuli::python
