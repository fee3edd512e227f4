// The planner's working form: what runs when, and where each value is, but no waits yet.
// Time is counted in steps, a step being one run of a task.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "scheduler/packer.hpp"
#include "scheduler/plan.hpp"

namespace overspill::scheduler {

inline constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

/// One unbroken stretch of a value, or of a workspace, on the device. Bounds are inclusive.
struct Stay {
  ValueId value = kNone;
  std::size_t bytes = 0;
  std::uint32_t first_use = 0;
  std::uint32_t last_use = 0;
  std::size_t offset = 0;
  std::uint32_t source = kNone;  ///< The host copy it is uploaded from.
  std::uint32_t target = kNone;  ///< The host copy it is downloaded to.
  bool resident = false;         ///< State, or a carried input, that never leaves the device.
};

/// One version of a value on the host.
struct HostCopy {
  ValueId value = 0;
  std::uint32_t stay = kNone;  ///< Where it is downloaded from; none if the step starts with it.
  std::uint32_t written = 0;   ///< The download is issued after this step.

  std::uint32_t last_read = 0;
};

struct Step {
  TaskId task = 0;
  std::vector<std::uint32_t> stays;  ///< In the order of `Instruction::device_offsets`.
};

struct Schedule {
  std::vector<Step> steps;
  std::vector<Stay> stays;  ///< In order of first use.
  std::vector<HostCopy> host_copies;
  std::size_t work = 0;  ///< What making it took, in the time of a plain step.
};

/// Gives addresses to a schedule that evicts nothing, in as small an arena as the packer finds.
void pack_stays(Schedule& schedule);

/// Moves the blocks of a placed schedule so that they take less room, and no copy starts later.
void compact_stays(Schedule& schedule, const TaskGraph& graph);

/// Instructions and waits with every host address zero, and a host arena as if packing it wasted
/// nothing. It simulates as the finished plan does, at a fraction of the cost.
Plan draft_plan(const Schedule& schedule, const TaskGraph& graph);

Plan finished_plan(const Schedule& schedule, const TaskGraph& graph);

}  // namespace overspill::scheduler
