#pragma once

#include "profiling/findings.hpp"
#include "training/step_plans.hpp"

namespace overspill::profiling {

Profile make_profile(const std::vector<execution::RecordedStep>& steps,
                     const training::StepPlans& plans, const std::string& machine, bool predicted);

}  // namespace overspill::profiling
