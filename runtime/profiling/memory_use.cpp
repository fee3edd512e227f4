#include <algorithm>
#include <map>

#include "profiling/timeline.hpp"

namespace overspill::profiling {
namespace {

struct Change {
  double seconds;
  std::int64_t bytes;
  bool on_host;
};

/// The blocks of one arena. Each is in use from the start of its writer to the end of its last
/// user.
class Blocks {
 public:
  Blocks(std::vector<Change>& changes, bool on_host) : changes_(changes), on_host_(on_host) {}

  void write(std::size_t offset, std::size_t bytes, Span when) {
    const auto size = static_cast<std::int64_t>(scheduler::aligned(bytes));
    changes_.push_back({when.begin, size, on_host_});
    releases_[offset] = changes_.size();
    changes_.push_back({when.end, -size, on_host_});
  }
  void use(std::size_t offset, Span when) {
    const auto found = releases_.find(offset);
    if (found == releases_.end()) return;  // It is there for the whole step.
    double& release = changes_[found->second].seconds;
    release = std::max(release, when.end);
  }

 private:
  std::vector<Change>& changes_;
  bool on_host_;
  std::map<std::size_t, std::size_t> releases_;  ///< By offset, the place of that change.
};

}  // namespace

void add_memory_use(std::vector<MemoryUse>& memory, const execution::RecordedStep& recorded,
                    double origin) {
  const scheduler::TaskGraph& graph = recorded.step->tiled.graph;
  const scheduler::Plan& plan = recorded.step->plan;
  std::vector<Change> changes;
  Blocks device(changes, false);
  Blocks host(changes, true);
  for (const execution::Happening& happening : recorded.happenings) {
    if (!happening.instruction) continue;
    const scheduler::Instruction& instruction = plan.instructions[*happening.instruction];
    const std::vector<std::size_t>& offsets = instruction.device_offsets;
    if (scheduler::runs_tasks(happening.queue)) {
      const scheduler::Task& task = graph.tasks[happening.subject];
      for (std::size_t i = 0; i < task.writes.size(); ++i) {
        device.write(offsets[task.reads.size() + i], graph.values[task.writes[i]].bytes,
                     happening.ran);
      }
      if (task.workspace_bytes > 0)
        device.write(offsets.back(), task.workspace_bytes, happening.ran);
      for (const std::size_t offset : offsets) device.use(offset, happening.ran);
      continue;
    }
    const scheduler::Value& value = graph.values[happening.subject];
    if (happening.queue == Queue::upload) {
      device.write(offsets[0], value.bytes, happening.ran);
      host.use(instruction.host_offset, happening.ran);
    } else {
      device.use(offsets[0], happening.ran);
      if (value.role == scheduler::Role::transient)
        host.write(instruction.host_offset, value.bytes, happening.ran);
    }
  }

  MemoryUse use{recorded.span.begin - origin, 0, graph.slot_bytes};
  for (const auto& resident : plan.residents)
    use.device_bytes += scheduler::aligned(graph.values[resident.value].bytes);
  for (const auto& carried : plan.carried)
    use.device_bytes += 2 * scheduler::aligned(graph.values[carried.value].bytes);
  memory.push_back(use);
  std::stable_sort(changes.begin(), changes.end(),
                   [](const Change& a, const Change& b) { return a.seconds < b.seconds; });
  for (const Change& change : changes) {
    (change.on_host ? use.host_bytes : use.device_bytes) += change.bytes;
    use.seconds = change.seconds - origin;
    if (memory.back().seconds >= use.seconds) memory.pop_back();
    memory.push_back(use);
  }
}

}  // namespace overspill::profiling
