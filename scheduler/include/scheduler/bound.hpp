#pragma once

#include "scheduler/planner.hpp"

namespace overspill::scheduler {

/// A step time that no plan beats, for these tasks in this order and within both budgets. It allows
/// any strategy, perfect packing and copies of parts of values, so the best plan may be well above
/// it.
double lower_bound_seconds(const TaskGraph& graph, const Request& request);

}  // namespace overspill::scheduler
