#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

void set_plugin_finder(pybind11::function finder);

}  // namespace lazuli::python
