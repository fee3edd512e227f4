// The planner's working form: what runs when, and where each value is, but no addresses yet.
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
  std::uint32_t begin = 0;       ///< At or before `first_use`: room for its upload.
  std::uint32_t end = 0;         ///< At or after `last_use`: room for its download.
  std::uint32_t source = kNone;  ///< The host copy it is uploaded from.
  std::uint32_t target = kNone;  ///< The host copy it is downloaded to.
  bool resident = false;         ///< State that never leaves the device.
};

/// One version of a value on the host.
struct HostCopy {
  ValueId value = 0;
  std::uint32_t stay = kNone;  ///< Where it is downloaded from; none if the step starts with it.
  std::uint32_t written = 0;   ///< The download is issued after this step.
  std::uint32_t first_read = kNone;
  std::uint32_t last_read = 0;
};

struct Step {
  TaskId task = 0;
  std::vector<std::uint32_t> stays;  ///< In the order of `Instruction::device_offsets`.
};

struct Schedule {
  std::vector<Step> steps;
  std::vector<Stay> stays;
  std::vector<HostCopy> host_copies;
};

/// Lengthens stays so that copies run beside compute, keeping live bytes within `capacity`.
/// A step that is already over `capacity` stays on its own: no stay grows into or out of it.
void overlap_copies(Schedule& schedule, const TaskGraph& graph, const Link& link,
                    std::size_t capacity);

/// The lifetime of every stay, by index. Those of residents are the whole step.
std::vector<Lifetime> device_lifetimes(const Schedule& schedule);

/// Instructions and waits with every address zero, and arena sizes as if packing wasted nothing.
/// It simulates as the packed plan does, at a fraction of the cost.
Plan draft_plan(const Schedule& schedule, const TaskGraph& graph);

Plan packed_plan(const Schedule& schedule, const TaskGraph& graph);

}  // namespace overspill::scheduler
