#pragma once

#include <pybind11/pybind11.h>

namespace lazuli::python {

/// Adds the metrics, the ledger, the timeline and the reports of cuts to the module.
void bind_reports(pybind11::module_& m);

}  // namespace lazuli::python
