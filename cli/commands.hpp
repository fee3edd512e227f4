#pragma once

#include "arguments.hpp"

namespace overspill::cli {

/// Runs the command and returns its exit status. Failures throw.
int run(const Arguments& arguments);

}  // namespace overspill::cli
