#pragma once

#include <nanobind/nanobind.h>

namespace overspill::python {

/// Adds `Ranks`, whose exchanges are calls into Python.
void bind_ranks(nanobind::module_& module);

}  // namespace overspill::python
