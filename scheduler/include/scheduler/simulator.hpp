#pragma once

#include <cstddef>

#include "scheduler/plan.hpp"

namespace overspill::scheduler {

struct Prediction {
  double seconds = 0;
  std::size_t upload_bytes = 0;
  std::size_t download_bytes = 0;
  std::size_t recomputed_tasks = 0;
};

/// Plays one step of `plan` on three queues, with the graph's task costs.
Prediction simulate(const TaskGraph& graph, const Plan& plan, const Link& link);

/// A time that no plan beats: every task once, or the copies that no budget avoids.
double lower_bound_seconds(const TaskGraph& graph, const Link& link);

}  // namespace overspill::scheduler
