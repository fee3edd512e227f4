// Each command returns its exit status. Failures throw.
#pragma once

#include "arguments.hpp"

namespace overspill::cli {

int run_train(const Arguments& arguments);
int run_profile(const Arguments& arguments);
int run_plan(const Arguments& arguments);
/// `eval` or `predict`.
int run_evaluation(const Arguments& arguments);
int run_prepare(const Arguments& arguments);
int run_inspect(const Arguments& arguments);
int run_doctor(const Arguments& arguments);

}  // namespace overspill::cli
