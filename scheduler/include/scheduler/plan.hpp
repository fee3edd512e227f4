// The scheduler's output: a static program for four queues over two arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "scheduler/task_graph.hpp"

namespace overspill::scheduler {

enum class Queue : std::uint8_t { compute, upload, download, collective };
inline constexpr std::size_t kQueueCount = 4;

/// Whether its instructions are tasks, and not copies.
constexpr bool runs_tasks(Queue queue) {
  return queue == Queue::compute || queue == Queue::collective;
}

/// Starts once its queue's earlier instructions and all of `waits` have finished. A yield is on the
/// compute queue: the caller takes over when it starts, and later instructions are issued only when
/// the caller resumes.
struct Instruction {
  Queue queue = Queue::compute;
  std::uint32_t subject = 0;  ///< The task to run, or the value to copy.
  /// A task's operands and then its workspace, if it has one; or a copy's device end.
  std::vector<std::size_t> device_offsets;
  std::size_t host_offset = 0;       ///< A copy's host end.
  std::vector<std::uint32_t> waits;  ///< Indices of earlier instructions.
};

/// State whose home is the device. Its host slot is stale while the plan is in use.
struct Resident {
  ValueId value = 0;
  std::size_t device_offset = 0;
};

/// An input that is on the device before the step starts, because the step before uploaded it. It
/// has two blocks, which swap roles each step: instructions name the first, and the other takes the
/// next step's input.
struct Carried {
  ValueId value = 0;
  std::size_t device_offset = 0;
  std::size_t spare_offset = 0;
};

/// All queues must be drained between two runs of a plan.
struct Plan {
  std::vector<Instruction> instructions;  ///< In the order of issue.
  std::vector<Resident> residents;
  std::vector<Carried> carried;
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  std::size_t peak_live_bytes = 0;  ///< `device_bytes` less what packing wastes.
};

}  // namespace overspill::scheduler
