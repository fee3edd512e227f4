#pragma once

#include <nanobind/nanobind.h>

namespace overspill::python {

/// Adds `Shards`, for overspill.data.
void bind_data(nanobind::module_& module);

}  // namespace overspill::python
