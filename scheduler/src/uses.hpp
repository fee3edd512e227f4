#pragma once

#include <cstddef>
#include <vector>

#include "schedule.hpp"

namespace overspill::scheduler {

/// Facts about a task graph that every sweep over it needs.
struct Uses {
  static constexpr std::size_t kPeriods = 64;

  explicit Uses(const TaskGraph& graph);

  // By value.
  std::vector<std::vector<TaskId>> users;  ///< The tasks that read or update it, in order.
  std::vector<TaskId> remaker;             ///< The task that can make it again, or kNone.

  // By task.
  std::vector<TaskId> deadline;  ///< The first later task to update one of its inputs, or kNone.
  std::vector<std::size_t> footprints;
  std::vector<double> start_seconds;  ///< If nothing stalls. One more entry gives the end.
  std::vector<std::uint8_t> period;  ///< The equal share of that time in which it starts, likewise.
};

}  // namespace overspill::scheduler
