#pragma once

#include "scheduler/plan.hpp"

namespace overspill::scheduler {

/// The search treats a collective as a task that takes no time. This moves each to the collective
/// queue, and makes only what touches its memory wait for it. A yield waits for all before it.
void overlap_collectives(const TaskGraph& graph, Plan& plan);

}  // namespace overspill::scheduler
