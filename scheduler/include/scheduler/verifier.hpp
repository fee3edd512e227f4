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

/// In the order of their queue. Each runs once, if the plan has been verified.
std::vector<Collective> issued_collectives(const TaskGraph& graph, const Plan& plan);
/// Throws UnsafePlan, naming the rank and the place, unless all ranks issue the same collectives in
/// the same order. Verified plans that pass cannot block each other, since nothing in a plan waits
/// for what is issued after it.
void verify_same_collectives(const std::vector<std::vector<Collective>>& by_rank);

}  // namespace overspill::scheduler
