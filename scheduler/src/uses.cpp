#include "uses.hpp"

#include <algorithm>

namespace overspill::scheduler {

Uses::Uses(const TaskGraph& graph)
    : users(graph.values.size()),
      remaker(graph.values.size(), kNone),
      deadline(graph.tasks.size(), kNone),
      start_seconds{0.0} {
  for (TaskId id = 0; id < graph.tasks.size(); ++id) {
    const Task& task = graph.tasks[id];
    for (const auto* inputs : {&task.reads, &task.updates}) {
      for (const ValueId value : *inputs) {
        if (users[value].empty() || users[value].back() != id) users[value].push_back(id);
      }
    }
    footprints.push_back(footprint(graph, task));
    start_seconds.push_back(start_seconds.back() + task.seconds);
  }

  for (const double start : start_seconds) {
    const double share = start > 0 ? start / start_seconds.back() : 0;
    period.push_back(std::min(static_cast<std::size_t>(share * kPeriods), kPeriods - 1));
  }

  std::vector<TaskId> next_update(graph.values.size(), kNone);
  for (auto id = static_cast<TaskId>(graph.tasks.size()); id-- > 0;) {
    const Task& task = graph.tasks[id];
    for (const ValueId value : task.reads)
      deadline[id] = std::min(deadline[id], next_update[value]);
    for (const ValueId value : task.updates) next_update[value] = id;
    if (!task.recomputable || !task.updates.empty()) continue;
    for (const ValueId value : task.writes) {
      const bool transient = graph.values[value].role == Role::transient;
      if (transient && next_update[value] == kNone) remaker[value] = id;
    }
  }
}

}  // namespace overspill::scheduler
