#include "scheduler/verifier.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace overspill::scheduler {
namespace {

/// For each queue, how many of its instructions have certainly finished.
using Clock = std::array<std::uint32_t, kQueueCount>;

struct Access {
  std::size_t queue = 0;
  Clock clock{};  ///< Counts the accessing instruction itself.
};

/// What a range of bytes holds: one version of a value that starts at `origin`.
struct Content {
  ValueId value = 0;
  std::uint32_t version = 0;
  std::size_t origin = 0;

  bool operator==(const Content&) const = default;
};

void require(bool holds, const char* problem) {
  if (!holds) throw UnsafePlan(problem);
}

bool has_seen(const Clock& observer, const Clock& events) {
  return std::equal(observer.begin(), observer.end(), events.begin(), std::greater_equal<>());
}

/// An arena as a partition into ranges, each with its content and its latest accesses.
class Memory {
 public:
  explicit Memory(std::size_t bytes) : bytes_(bytes) { ranges_[0] = {}; }

  void read(const Content& expected, std::size_t bytes, const Access& access) {
    for_ranges(expected.origin, bytes, [&](Range& range) {
      require(range.content == expected, "it reads a wrong or stale value");
      require(has_seen(access.clock, range.written), "it reads what may not be written yet");
      range.touched[access.queue] = access.clock[access.queue];
    });
  }

  void write(std::size_t offset, std::size_t bytes, const std::optional<Content>& content,
             const Access& access) {
    for_ranges(offset, bytes, [&](const Range& range) {
      require(has_seen(access.clock, range.touched), "it overwrites what may still be in use");
    });
    Clock now{};
    now[access.queue] = access.clock[access.queue];
    ranges_.erase(ranges_.upper_bound(offset), ranges_.lower_bound(offset + bytes));
    ranges_[offset] = {content, now, now};
  }

 private:
  struct Range {
    std::optional<Content> content;
    Clock written{};
    Clock touched{};
  };

  template <class Act>
  void for_ranges(std::size_t offset, std::size_t bytes, const Act& act) {
    require(offset <= bytes_ && bytes <= bytes_ - offset, "it reaches outside its arena");
    const auto last = split(offset + bytes);
    for (auto range = split(offset); range != last; ++range) act(range->second);
  }

  std::map<std::size_t, Range>::iterator split(std::size_t offset) {
    return ranges_.emplace(offset, std::prev(ranges_.upper_bound(offset))->second).first;
  }

  std::size_t bytes_;
  std::map<std::size_t, Range> ranges_;
};

class Replay {
 public:
  Replay(const TaskGraph& graph, const Plan& plan)
      : graph_(graph),
        plan_(plan),
        device_(plan.device_bytes),
        host_(plan.host_bytes),
        versions_(graph.values.size()),
        device_homes_(graph.values.size()) {}

  void start() {
    require(!graph_.leaves_device_empty || (plan_.residents.empty() && plan_.carried.empty()),
            "it keeps something on the device between steps");
    for (const Resident& resident : plan_.residents) {
      require(resident.value < graph_.values.size() &&
                  graph_.values[resident.value].role == Role::state,
              "only state can live on the device");
      device_homes_[resident.value] = resident.device_offset;
    }
    for_homes(Role::input, [&](Memory& memory, const Content& content, std::size_t bytes) {
      memory.write(content.origin, bytes, content, {});
    });
    for_carried([&](const Content& content, std::size_t bytes) {
      device_.write(content.origin, bytes, content, {});
    });
  }

  void play(const Instruction& instruction) {
    const auto queue = static_cast<std::size_t>(instruction.queue);
    Clock& clock = queue_clocks_.at(queue);
    for (const std::uint32_t earlier : instruction.waits) {
      require(earlier < clocks_.size(), "it waits for an instruction that is not issued yet");
      for (std::size_t q = 0; q < kQueueCount; ++q)
        clock[q] = std::max(clock[q], clocks_[earlier][q]);
    }
    ++clock[queue];
    clocks_.push_back(clock);
    for (const std::size_t offset : instruction.device_offsets) {
      require(offset % kAlignment == 0, "it has a misaligned address");
    }
    if (runs_tasks(instruction.queue)) {
      run(instruction, {queue, clock});
    } else {
      copy(instruction, {queue, clock});
    }
  }

  void finish() {
    require(versions_read_.size() == graph_.tasks.size(), "a task never runs");
    Access drained;
    for (std::size_t q = 0; q < kQueueCount; ++q) drained.clock[q] = queue_clocks_[q][q];
    for_homes(Role::output, [&](Memory& memory, const Content& content, std::size_t bytes) {
      memory.read(content, bytes, drained);
    });
    for_carried(
        [&](const Content& content, std::size_t bytes) { device_.read(content, bytes, drained); });
  }

 private:
  /// Visits the current version of all state, and of the values with role `also`, at its home.
  template <class Act>
  void for_homes(Role also, const Act& act) {
    for (ValueId id = 0; id < graph_.values.size(); ++id) {
      const Value& value = graph_.values[id];
      if (value.role != Role::state && value.role != also) continue;
      act(device_homes_[id] ? device_ : host_,
          Content{id, versions_[id], device_homes_[id].value_or(value.host_offset)}, value.bytes);
    }
  }

  /// Visits both blocks of each carried input. They swap roles each step, so nothing may ever write
  /// to either. The spare holds the next step's input, which is another version.
  template <class Act>
  void for_carried(const Act& act) {
    for (const Carried& carried : plan_.carried) {
      require(
          carried.value < graph_.values.size() && graph_.values[carried.value].role == Role::input,
          "only an input can be carried");
      require(carried.spare_offset % kAlignment == 0, "it has a misaligned address");
      const std::size_t bytes = graph_.values[carried.value].bytes;
      act(Content{carried.value, 0, carried.device_offset}, bytes);
      act(Content{carried.value, 1, carried.spare_offset}, bytes);
    }
  }

  void copy(const Instruction& instruction, const Access& access) {
    const ValueId id = instruction.subject;
    require(id < graph_.values.size() && instruction.device_offsets.size() == 1, "it is malformed");
    const Value& value = graph_.values[id];
    const Content on_device{id, versions_[id], instruction.device_offsets[0]};
    const Content on_host{id, versions_[id], instruction.host_offset};
    if (instruction.queue == Queue::upload) {
      host_.read(on_host, value.bytes, access);
      device_.write(on_device.origin, value.bytes, on_device, access);
      return;
    }
    // Slots outlive the step, and some belong to values that this graph does not mention.
    const bool own_slot = value.role != Role::transient && on_host.origin == value.host_offset;
    require(own_slot || on_host.origin >= graph_.slot_bytes, "it overwrites another value's slot");
    device_.read(on_device, value.bytes, access);
    host_.write(on_host.origin, value.bytes, on_host, access);
  }

  void run(const Instruction& instruction, const Access& access) {
    const TaskId id = instruction.subject;
    require(id < graph_.tasks.size() && id <= versions_read_.size(), "it runs a task out of order");
    const Task& task = graph_.tasks[id];
    require(task.collective.has_value() == (instruction.queue == Queue::collective),
            "it runs a task on the wrong queue");
    if (id == versions_read_.size()) {
      auto& versions = versions_read_.emplace_back();
      for (const ValueId value : task.reads) versions.push_back(versions_[value]);
    } else {
      require(task.recomputable && task.updates.empty() && !task.yield && !task.collective,
              "it repeats a task that must run once");
    }
    const std::size_t operands = task.reads.size() + task.writes.size() + task.updates.size();
    require(instruction.device_offsets.size() == operands + (task.workspace_bytes > 0 ? 1 : 0),
            "it is malformed");

    auto offset = instruction.device_offsets.begin();
    std::vector<std::pair<std::size_t, std::size_t>> in_use;
    for (std::size_t i = 0; i < task.reads.size(); ++i, ++offset) {
      const std::size_t bytes = graph_.values[task.reads[i]].bytes;
      device_.read({task.reads[i], versions_read_[id][i], *offset}, bytes, access);
      in_use.emplace_back(*offset, *offset + bytes);
    }
    const auto claim = [&](std::size_t bytes, const std::optional<Content>& content) {
      for (const auto& other : in_use) {
        require(*offset >= other.second || *offset + bytes <= other.first, "its operands overlap");
      }
      device_.write(*offset, bytes, content, access);
      in_use.emplace_back(*offset, *offset + bytes);
      ++offset;
    };
    for (const ValueId value : task.writes) {
      claim(graph_.values[value].bytes, Content{value, 0, *offset});
    }
    for (const ValueId value : task.updates) {
      device_.read({value, versions_[value], *offset}, graph_.values[value].bytes, access);
      claim(graph_.values[value].bytes, Content{value, ++versions_[value], *offset});
    }
    if (task.workspace_bytes > 0) claim(task.workspace_bytes, std::nullopt);
    if (task.yield) visit_caller(*task.yield, access);
  }

  /// The caller works in the slots, knowing only what the yield waited for. It issues everything
  /// later, so that comes after its work on every queue.
  void visit_caller(const Yield& yield, const Access& access) {
    for (const ValueId id : yield.handed) {
      const Value& value = graph_.values.at(id);
      require(value.role != Role::transient, "it hands over a value that has no slot");
      host_.read({id, versions_[id], value.host_offset}, value.bytes, access);
    }
    for (const ValueId id : yield.returned) {
      const Value& value = graph_.values.at(id);
      require(value.role == Role::returned, "it takes back a value of another role");
      host_.write(value.host_offset, value.bytes, Content{id, 0, value.host_offset}, access);
    }
    for (Clock& clock : queue_clocks_) {
      for (std::size_t q = 0; q < kQueueCount; ++q) clock[q] = std::max(clock[q], access.clock[q]);
    }
  }

  const TaskGraph& graph_;
  const Plan& plan_;
  Memory device_;
  Memory host_;
  std::vector<std::uint32_t> versions_;                    ///< By value.
  std::vector<std::optional<std::size_t>> device_homes_;   ///< By value.
  std::vector<std::vector<std::uint32_t>> versions_read_;  ///< By task, at its first run.
  std::array<Clock, kQueueCount> queue_clocks_{};
  std::vector<Clock> clocks_;  ///< By instruction.
};

std::string describe(const std::vector<Collective>& all, std::size_t place) {
  if (place >= all.size()) return "none";
  const Collective& one = all[place];
  return (one.kind == Collective::Kind::all_reduce ? "an all-reduce of " : "an all-gather of ") +
         std::to_string(one.bytes) + " bytes (number " + std::to_string(one.number) + ")";
}

}  // namespace

std::vector<Collective> issued_collectives(const TaskGraph& graph, const Plan& plan) {
  std::vector<Collective> issued;
  for (const Instruction& instruction : plan.instructions) {
    if (instruction.queue == Queue::collective)
      issued.push_back(graph.tasks.at(instruction.subject).collective.value());
  }
  return issued;
}

void verify_same_collectives(const std::vector<std::vector<Collective>>& by_rank) {
  for (std::size_t rank = 1; rank < by_rank.size(); ++rank) {
    const std::vector<Collective>& first = by_rank.front();
    if (by_rank[rank] == first) continue;
    const auto place =
        static_cast<std::size_t>(std::ranges::mismatch(first, by_rank[rank]).in1 - first.begin());
    throw UnsafePlan("as its collective " + std::to_string(place + 1) + ", rank " +
                     std::to_string(rank) + " issues " + describe(by_rank[rank], place) +
                     ", but rank 0 " + describe(first, place));
  }
}

void verify(const TaskGraph& graph, const Plan& plan) {
  std::size_t played = 0;
  try {
    require(graph.slot_bytes <= plan.host_bytes, "the host arena cannot hold the slots");
    Replay replay(graph, plan);
    replay.start();
    for (; played < plan.instructions.size(); ++played) replay.play(plan.instructions[played]);
    replay.finish();
  } catch (const UnsafePlan& problem) {
    const bool ended = played == plan.instructions.size();
    throw UnsafePlan("unsafe plan at " +
                     (ended ? "its end" : "instruction " + std::to_string(played)) + ": " +
                     problem.what());
  }
}

}  // namespace overspill::scheduler
