#pragma once

#include <stdexcept>

#include "scheduler/plan.hpp"

namespace overspill::scheduler {

class UnsafePlan : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// Proves that `plan` computes `graph` under every timing of its queues, or throws UnsafePlan.
/// It checks bounds, alignment, races, the version of each operand, deadlock, and where values
/// are left. It shares no code with the planner, so that one mistake cannot hide in both.
void verify(const TaskGraph& graph, const Plan& plan);

}  // namespace overspill::scheduler
