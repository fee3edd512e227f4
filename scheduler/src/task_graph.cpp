#include "scheduler/task_graph.hpp"

#include <algorithm>

namespace overspill::scheduler {

std::vector<ValueId> Task::operands() const {
  std::vector<ValueId> all = reads;
  all.insert(all.end(), writes.begin(), writes.end());
  all.insert(all.end(), updates.begin(), updates.end());
  return all;
}

std::size_t footprint(const TaskGraph& graph, const Task& task) {
  std::vector<ValueId> operands = task.operands();
  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  std::size_t bytes = aligned(task.workspace_bytes);
  for (const ValueId value : operands) bytes += aligned(graph.values[value].bytes);
  return bytes;
}

double total_seconds(const TaskGraph& graph) {
  double seconds = 0;
  for (const Task& task : graph.tasks) seconds += task.seconds;
  return seconds;
}

Bottleneck bottleneck(const TaskGraph& graph) {
  Bottleneck largest;
  for (TaskId task = 0; task < graph.tasks.size(); ++task) {
    const std::size_t bytes = footprint(graph, graph.tasks[task]);
    if (bytes > largest.bytes) largest = {task, bytes};
  }
  return largest;
}

}  // namespace overspill::scheduler
