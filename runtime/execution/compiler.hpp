#pragma once

#include <optional>

#include "execution/costs.hpp"
#include "execution/floors.hpp"
#include "execution/plan_cache.hpp"
#include "overspill/plan.hpp"
#include "scheduler/planner.hpp"

namespace overspill::execution {

/// Everything needed to replay one kind of step.
struct CompiledStep {
  passes::Program program;
  passes::TiledProgram tiled;
  Index tile = 0;
  scheduler::Plan plan;

  [[nodiscard]] const ir::Node& node_of(std::size_t task) const {
    return tiled.instances[task].in(program).node;
  }
  /// `addresses` are those of the task's operands.
  void launch(std::size_t task, kernels::Launcher& launcher, const ops::StepInputs& inputs,
              std::span<std::byte* const> addresses, kernels::Workspace workspace) const {
    const passes::Instance& own = tiled.instances[task];
    ops::operator_of(node_of(task))
        .run({own.in(program), launcher, inputs, addresses, workspace, own.first_sample,
              own.samples, own.group});
  }
};

struct Target {
  std::size_t device_budget = 0;
  std::size_t host_budget = 0;
  bool budget_is_all_there_is = false;  ///< The device budget is what is free, not what was asked.
  std::optional<Index> tile;            ///< Chosen if empty.
  std::optional<Index> slabs;           ///< Chosen if both are empty.
  scheduler::Strategy strategy = scheduler::Strategy::automatic;
  Machine reference;  ///< Its costs choose the tile.
  Machine machine;    ///< Its costs shape the order and the schedule.
  PlanCache cache;

  [[nodiscard]] scheduler::Request request() const {
    return {device_budget, host_budget, machine.link, strategy};
  }
};

/// Cuts, tiles, plans and verifies a program. Throws BudgetError if the device budget is too small.
/// The plan exceeds the host budget if none was found that keeps to it.
CompiledStep compile(passes::Program program, const Target& target);

/// The next smaller tile worth trying, or `tile` itself if there is none.
Index smaller_tile(const passes::Program& program, Index tile);

/// The least device budget, at the target's tile and slabs or else at any.
Floor least_floor(const passes::Program& program, const Target& target);

}  // namespace overspill::execution
