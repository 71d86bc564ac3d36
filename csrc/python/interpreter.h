#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

void set_dry_run_listener(pybind11::function listener);
void set_plugin_finder(pybind11::function finder);

/// `file:line` of the user's code at or around `frame`, as `interpreter::current_line` gives it.
const std::string* users_line(pybind11::handle frame);

}  // namespace lazuli::python
