#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

/// Loops and branches.
void bind_control(pybind11::module_& m);

}  // namespace lazuli::python
