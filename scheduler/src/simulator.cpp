#include "scheduler/simulator.hpp"

#include <algorithm>
#include <utility>

namespace overspill::scheduler {
namespace {

/// A moment, and the instruction whose end it is.
struct Mark {
  double seconds = 0;
  std::ptrdiff_t instruction = -1;

  bool operator<(const Mark& other) const { return seconds < other.seconds; }
};

}  // namespace

Prediction simulate(const TaskGraph& graph, const Plan& plan, const Link& link) {
  Prediction prediction{.critical = std::vector<bool>(plan.instructions.size())};
  std::array<Mark, kQueueCount> engine_free{};
  // Queues that lack an engine of their own share the one before.
  const auto engine = [&](Queue queue) -> Mark& {
    const int own = static_cast<int>(queue);
    return engine_free[runs_tasks(queue) ? own : std::min(own, link.engines)];
  };
  std::vector<Mark> starts;
  std::vector<double>& ends = prediction.ends;
  Mark resumed;  // The end of the latest yield.
  TaskId next_task = 0;
  double interference = 0;  // Owed by the next task.
  for (const Instruction& instruction : plan.instructions) {
    Mark start = std::max(engine(instruction.queue), resumed);
    for (const std::uint32_t earlier : instruction.waits)
      start = std::max(start, {ends[earlier], earlier});
    double seconds = 0;
    if (instruction.queue == Queue::collective) {
      seconds = graph.tasks[next_task++].collective.value().seconds;
    } else if (instruction.queue == Queue::compute) {
      seconds = graph.tasks[instruction.subject].seconds;
      if (instruction.subject == next_task) {
        ++next_task;
      } else {
        ++prediction.recomputed_tasks;
        prediction.recompute_seconds += seconds;
      }
      seconds += std::exchange(interference, 0);
    } else {
      const std::size_t bytes = graph.values[instruction.subject].bytes;
      seconds = link.seconds(bytes);
      interference += static_cast<double>(bytes) * link.interference_seconds_per_byte;
      (instruction.queue == Queue::upload ? prediction.upload_bytes : prediction.download_bytes) +=
          bytes;
    }
    engine(instruction.queue) = {start.seconds + seconds, std::ssize(ends)};
    if (instruction.queue == Queue::compute && graph.tasks[instruction.subject].yield)
      resumed = engine(Queue::compute);
    starts.push_back(start);
    prediction.starts.push_back(start.seconds);
    ends.push_back(start.seconds + seconds);
  }
  for (const Carried& carried : plan.carried) {
    const std::size_t bytes = graph.values[carried.value].bytes;
    engine(Queue::upload).seconds += link.seconds(bytes);
    prediction.upload_bytes += bytes;
  }

  Mark at = *std::max_element(engine_free.begin(), engine_free.end());
  prediction.seconds = at.seconds;
  for (; at.instruction >= 0; at = starts[at.instruction]) {
    prediction.critical[at.instruction] = true;
    const auto queue = static_cast<std::size_t>(plan.instructions[at.instruction].queue);
    prediction.critical_seconds[queue] += at.seconds - starts[at.instruction].seconds;
  }
  prediction.critical_seconds[static_cast<std::size_t>(Queue::upload)] += at.seconds;
  return prediction;
}

}  // namespace overspill::scheduler
