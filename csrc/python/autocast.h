#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

void bind_autocast(pybind11::module_& m);

}  // namespace lazuli::python
