#pragma once

#include "arguments.hpp"

namespace overspill::cli {

int run_prepare(const Arguments& arguments);
int run_inspect(const Arguments& arguments);

}  // namespace overspill::cli
