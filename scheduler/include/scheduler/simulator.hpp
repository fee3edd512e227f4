#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "scheduler/plan.hpp"

namespace overspill::scheduler {

struct Prediction {
  double seconds = 0;
  double recompute_seconds = 0;
  /// By queue, its part of the critical path, which together make `seconds`.
  std::array<double, kQueueCount> critical_seconds{};
  std::vector<bool> critical;  ///< By instruction, whether it lies on that path.
  std::vector<double> starts;  ///< By instruction, as are the ends.
  std::vector<double> ends;
  std::size_t upload_bytes = 0;
  std::size_t download_bytes = 0;
  std::size_t recomputed_tasks = 0;
};

/// Plays one step of `plan` on its queues, with the graph's task costs.
Prediction simulate(const TaskGraph& graph, const Plan& plan, const Link& link);

}  // namespace overspill::scheduler
