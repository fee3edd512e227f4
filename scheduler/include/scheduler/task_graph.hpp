// The scheduler's input: one step as tasks, bytes and costs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace overspill::scheduler {

using ValueId = std::uint32_t;
using TaskId = std::uint32_t;

/// Every arena block starts on this boundary, as CUDA's own allocations do.
inline constexpr std::size_t kAlignment = 256;

constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

enum class Role : std::uint8_t {
  transient,  ///< Written and used within the step.
  input,      ///< In its host slot when the step starts. Never written.
  output,     ///< In its host slot when the step ends.
  state,      ///< At its home, which the plan picks, when the step starts and when it ends.
  returned,   ///< In its host slot once its yield has been resumed. Never written by a task.
};

struct Value {
  std::size_t bytes = 0;  ///< Positive.
  Role role = Role::transient;
  std::size_t host_offset = 0;  ///< Its host slot. A transient has none.
};

/// The plan stops, and returns to its caller until that resumes it. Copies that were issued before
/// go on meanwhile, and nothing later starts.
struct Yield {
  std::vector<ValueId> handed;    ///< The caller reads these in their host slots. No transients.
  std::vector<ValueId> returned;  ///< And writes these in theirs.
};

/// An exchange among all ranks, from a task's one read to its one write.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, all_gather };

  Kind kind = Kind::all_reduce;
  std::size_t bytes = 0;     ///< What each rank gives.
  std::uint32_t number = 0;  ///< Its place in the model's graph, which is the same on every rank.
  double seconds = 0;        ///< On its own queue. The task's are zero.

  /// Ranks may expect it to take different times.
  bool operator==(const Collective& other) const {
    return kind == other.kind && bytes == other.bytes && number == other.number;
  }
};

struct Task {
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;   ///< Values that begin here. Each has one such task.
  std::vector<ValueId> updates;  ///< Values changed in place, which makes a new version of each.
  std::size_t workspace_bytes = 0;
  double seconds = 0;
  /// Whether a second run on the same operands gives the same bits. Void if it updates anything.
  bool recomputable = false;
  std::optional<Yield> yield;  ///< With one, the task has no operands and is not recomputable.
  /// Optional. Tiles are alike, and the tasks of the first few make a valid graph on their own. So
  /// a task that serves several tiles belongs to the first of them.
  std::uint32_t tile = 0;
  std::optional<Collective> collective;  ///< With one, the task is not recomputable.

  /// Reads, then writes, then updates: the order of an instruction's addresses.
  [[nodiscard]] std::vector<ValueId> operands() const;
};

struct TaskGraph {
  std::vector<Value> values;
  std::vector<Task> tasks;     ///< In running order, which plans keep.
  std::size_t slot_bytes = 0;  ///< The start of the host arena, which holds all host slots.
  /// Optional: where the tasks start a new pass over their data, in order. It tightens the bound.
  std::vector<TaskId> barriers;
  /// Nothing lasts on the device between steps, so the caller may change any slot then.
  bool leaves_device_empty = false;
};

/// The host-device link, which is as fast one way as the other.
struct Link {
  double bytes_per_second = 0;
  double latency_seconds = 0;
  /// With two, both directions can be busy at once. With none, a copy holds up compute too.
  int engines = 2;
  /// What compute loses to each byte that is copied beside it, as when copies need a core.
  double interference_seconds_per_byte = 0;

  [[nodiscard]] double seconds(std::size_t bytes) const {
    return latency_seconds + static_cast<double>(bytes) / bytes_per_second;
  }
};

/// The device bytes that `task` needs at once: its distinct operands and its workspace.
std::size_t footprint(const TaskGraph& graph, const Task& task);

/// Of every task, run once.
double total_seconds(const TaskGraph& graph);

struct Bottleneck {
  TaskId task = 0;
  std::size_t bytes = 0;
};

/// The task with the largest footprint. Every device budget of that size or more has a plan.
Bottleneck bottleneck(const TaskGraph& graph);

}  // namespace overspill::scheduler
