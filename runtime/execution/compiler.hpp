#pragma once

#include <optional>

#include "execution/costs.hpp"
#include "overspill/plan.hpp"
#include "scheduler/planner.hpp"

namespace overspill::execution {

using graph::Index;

/// Everything needed to replay one kind of step.
struct CompiledStep {
  graph::Program program;
  graph::TiledProgram tiled;
  Index tile = 0;
  scheduler::Plan plan;
};

struct Target {
  std::size_t device_budget = 0;
  std::size_t host_budget = 0;
  bool budget_is_all_there_is = false;  ///< The device budget is what is free, not what was asked.
  std::optional<Index> tile;            ///< Chosen if empty.
  scheduler::Strategy strategy = scheduler::Strategy::automatic;
  Machine reference;  ///< Its costs choose the tile.
  Machine machine;    ///< Its costs shape the order and the schedule.

  [[nodiscard]] scheduler::Request request() const {
    return {device_budget, host_budget, machine.link, strategy};
  }
};

/// Tiles, plans and verifies a program. Throws BudgetError if the device budget is too small.
/// The plan exceeds the host budget if none was found that keeps to it.
CompiledStep compile(graph::Program program, const Target& target);

/// The next smaller tile worth trying, or `tile` itself if there is none.
Index smaller_tile(const graph::Program& program, Index tile);

/// The least device budget, at the target's tile or else at any.
std::size_t least_device_bytes(const graph::Program& program, const Target& target);

}  // namespace overspill::execution
