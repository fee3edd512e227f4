#include "scheduler/simulator.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace overspill::scheduler {

Prediction simulate(const TaskGraph& graph, const Plan& plan, const Link& link) {
  Prediction prediction;
  std::array<double, kQueueCount> engine_free{};
  std::vector<double> finish;
  finish.reserve(plan.instructions.size());
  std::size_t runs = 0;
  for (const Instruction& instruction : plan.instructions) {
    // Queues that lack an engine of their own share the one before.
    const int engine = std::min(static_cast<int>(instruction.queue), link.engines);
    double& clock = engine_free[engine];
    for (const std::uint32_t earlier : instruction.waits) clock = std::max(clock, finish[earlier]);
    if (instruction.queue == Queue::compute) {
      clock += graph.tasks[instruction.subject].seconds;
      ++runs;
    } else {
      const std::size_t bytes = graph.values[instruction.subject].bytes;
      clock += link.seconds(bytes);
      (instruction.queue == Queue::upload ? prediction.upload_bytes : prediction.download_bytes) +=
          bytes;
    }
    finish.push_back(clock);
  }
  prediction.seconds = *std::max_element(engine_free.begin(), engine_free.end());
  prediction.recomputed_tasks = runs - graph.tasks.size();
  return prediction;
}

double lower_bound_seconds(const TaskGraph& graph, const Link& link) {
  double compute = 0;
  double upload = 0;
  double download = 0;
  std::vector<bool> seen(graph.values.size());
  for (const Task& task : graph.tasks) {
    compute += task.seconds;
    for (const ValueId id : task.operands()) {
      if (seen[id]) continue;
      seen[id] = true;
      const Value& value = graph.values[id];
      if (value.role == Role::input) upload += link.seconds(value.bytes);
      if (value.role == Role::output) download += link.seconds(value.bytes);
    }
  }
  return std::max({compute, upload, download});
}

}  // namespace overspill::scheduler
