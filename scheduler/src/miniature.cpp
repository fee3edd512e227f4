#include "miniature.hpp"

#include <algorithm>

#include "schedule.hpp"

namespace overspill::scheduler {
namespace {

TaskGraph first_tiles(const TaskGraph& graph, std::size_t tiles) {
  TaskGraph part{.slot_bytes = graph.slot_bytes, .leaves_device_empty = graph.leaves_device_empty};
  std::vector<ValueId> renamed(graph.values.size(), kNone);
  for (const Task& task : graph.tasks) {
    if (task.tile >= tiles) continue;
    Task& own = part.tasks.emplace_back(task);
    for (auto* operands : {&own.reads, &own.writes, &own.updates}) {
      for (ValueId& value : *operands) {
        if (renamed[value] == kNone) {
          renamed[value] = part.values.size();
          part.values.push_back(graph.values[value]);
        }
        value = renamed[value];
      }
    }
  }
  for (Task& task : part.tasks) {
    if (!task.yield) continue;
    for (auto* values : {&task.yield->handed, &task.yield->returned}) {
      for (ValueId& value : *values) value = renamed[value];
      std::erase(*values, kNone);
    }
  }
  return part;
}

/// A budget in which all but `fixed` bytes are divided by `ratio`.
std::size_t shrunk(std::size_t budget, std::size_t fixed, double ratio) {
  if (budget <= fixed) return budget;
  return fixed + static_cast<std::size_t>(static_cast<double>(budget - fixed) / ratio);
}

}  // namespace

std::optional<Miniature> miniature_of(const TaskGraph& graph, const Request& request) {
  constexpr std::size_t kTasks = 8000;
  constexpr std::size_t kLeastTiles = 24;
  constexpr std::size_t kLeastRatio = 3;
  /// The room that one tile works in, with its copies, in largest-task footprints.
  constexpr std::size_t kWorkingRoom = 2;
  std::size_t tiles = 0;
  for (const Task& task : graph.tasks) tiles = std::max(tiles, std::size_t{task.tile} + 1);
  if (tiles < kLeastRatio * kLeastTiles) return std::nullopt;
  const std::size_t kept = std::max(kLeastTiles, tiles * kTasks / graph.tasks.size());
  if (tiles < kLeastRatio * kept) return std::nullopt;

  Miniature small{first_tiles(graph, kept), request};
  std::size_t fixed = kWorkingRoom * bottleneck(small.graph).bytes;
  for (const Value& value : small.graph.values)
    fixed += value.role == Role::state ? value.bytes : 0;
  const double ratio = static_cast<double>(tiles) / static_cast<double>(kept);
  small.request.device_bytes = shrunk(request.device_bytes, fixed, ratio);
  small.request.host_bytes = shrunk(request.host_bytes, graph.slot_bytes, ratio);
  return small;
}

}  // namespace overspill::scheduler
