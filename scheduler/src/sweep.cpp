#include "sweep.hpp"

#include <algorithm>
#include <utility>

#include "placer.hpp"

namespace overspill::scheduler {
namespace {

/// A sweep is abandoned once it has this many steps for each task.
constexpr std::size_t kMostStepsPerTask = 8;

class Sweep {
 public:
  Sweep(const TaskGraph& graph, const Uses& uses, const Link& link, const SweepPolicy& policy)
      : graph_(graph),
        uses_(uses),
        policy_(policy),
        places_(graph, uses),
        victims_(graph, uses, link, policy, places_) {
    for (ValueId value = 0; value < graph.values.size(); ++value) {
      const Role role = graph.values[value].role;
      if (role != Role::transient && role != Role::output) add_host_copy({.value = value});
    }
    if (!graph.leaves_device_empty) {
      settle_residents();
      carry_first_input();
    }
    if (policy.arena_bytes > 0) placer_.emplace(uses, link, policy, places_, victims_, live_bytes_);
    if (policy.recompute) places_.keep_seeds();
  }

  std::optional<Schedule> run() && {
    for (TaskId id = 0; id < graph_.tasks.size(); ++id) {
      if (!run_task(id)) return std::nullopt;
      for (const ValueId value : places_.expiries(id)) retire_if_spent(value);
    }
    for (Stay& stay : schedule_.stays) {
      if (stay.resident) stay.last_use = step() - 1;
    }
    constexpr std::size_t kVisitsPerStep = 400;
    schedule_.work = step() + (placer_ ? placer_->blocks_visited() / kVisitsPerStep : 0);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] std::uint32_t step() const {
    return static_cast<std::uint32_t>(schedule_.steps.size());
  }
  [[nodiscard]] std::size_t bytes(ValueId value) const { return places_.bytes(value); }

  std::uint32_t add_host_copy(const HostCopy& copy) {
    schedule_.host_copies.push_back(copy);
    return places_[copy.value].host_copy = schedule_.host_copies.size() - 1;
  }

  std::uint32_t add_stay(ValueId value, std::size_t size, std::size_t offset) {
    schedule_.stays.push_back(
        {.value = value, .bytes = size, .first_use = step(), .last_use = step(), .offset = offset});
    return schedule_.stays.size() - 1;
  }

  void settle_residents() {
    std::vector<ValueId> state;
    for (ValueId value = 0; value < graph_.values.size(); ++value) {
      if (graph_.values[value].role == Role::state && !uses_.users[value].empty()) {
        state.push_back(value);
      }
    }
    for (const Task& task : graph_.tasks) {
      if (!task.yield) continue;
      for (const ValueId value : task.yield->handed) std::erase(state, value);
    }
    std::stable_sort(state.begin(), state.end(),
                     [&](ValueId a, ValueId b) { return bytes(a) < bytes(b); });
    for (const ValueId value : state) {
      if (live_bytes_ + bytes(value) > policy_.resident_bytes) break;
      settle(value, bytes(value));
    }
  }

  /// The step could not start without it, so it is the one worth uploading a step early.
  void carry_first_input() {
    for (const Task& task : graph_.tasks) {
      for (const ValueId value : task.reads) {
        if (graph_.values[value].role != Role::input) continue;
        if (2 * bytes(value) <= policy_.carried_bytes) settle(value, 2 * bytes(value));
        return;
      }
    }
  }

  void settle(ValueId value, std::size_t size) {
    places_[value].resident = true;
    places_[value].stay = add_stay(value, size, live_bytes_);
    schedule_.stays.back().resident = true;
    live_bytes_ += size;
  }

  /// Remakes the missing inputs of a task, then gives it a step. False if recomputation ran away.
  bool run_task(TaskId id) {  // NOLINT(misc-no-recursion): as deep as the model, at most
    if (step() > kMostStepsPerTask * graph_.tasks.size()) return false;
    const Task& task = graph_.tasks[id];
    if (task.yield) hand_over(*task.yield);
    for (const ValueId value : task.reads) ++places_[value].holds;
    for (const ValueId value : task.reads) {
      if (!places_[value].exists() && !run_task(uses_.remaker[value])) return false;
    }
    add_step(id);
    if (id == places_.now()) places_.advance();
    for (const ValueId value : task.reads) --places_[value].holds;
    for (const auto* operands : {&task.reads, &task.writes, &task.updates}) {
      for (const ValueId value : *operands) {
        retire_if_spent(value);
        victims_.nominate(value);
      }
    }
    return true;
  }

  /// A value's last version reaches its slot unasked, with a download that follows its last write.
  /// But a stay has only one download, so a value that will change again has to leave.
  void hand_over(const Yield& yield) {
    for (const ValueId value : yield.handed) {
      const auto changes_later = [&](TaskId user) {
        return user > places_.now() && std::ranges::count(graph_.tasks[user].updates, value) > 0;
      };
      if (places_[value].host_copy == kNone &&
          std::ranges::any_of(uses_.users[value], changes_later))
        offload(value);
    }
  }

  /// Locks the operands that are in place, and lists the rest, largest first.
  void find_arrivals(TaskId id) {
    const Task& task = graph_.tasks[id];
    arrivals_.clear();
    const auto add = [&](const Arrival& arrival) {
      const auto smaller = [&](const Arrival& other) { return other.bytes < arrival.bytes; };
      arrivals_.insert(std::find_if(arrivals_.begin(), arrivals_.end(), smaller), arrival);
    };
    for (const auto* inputs : {&task.reads, &task.updates}) {
      for (const ValueId value : *inputs) {
        if (!std::exchange(places_[value].locked, true) && places_[value].stay == kNone) {
          add({value, bytes(value), true});
        }
      }
    }
    for (const ValueId value : task.writes) {
      const bool surplus =
          id != places_.now() && (places_[value].exists() || uses_.remaker[value] == kNone);
      add({value, bytes(value), false, surplus});
    }
    if (task.workspace_bytes > 0) add({kNone, aligned(task.workspace_bytes), false, true});
  }

  /// For when the operands that are in place split the arena too finely. On its own, any task fits.
  void start_from_empty(TaskId id) {
    const Task& task = graph_.tasks[id];
    for (const ValueId value : task.operands()) places_[value].locked = false;
    for (const ValueId value : task.updates) ++places_[value].holds;
    for (ValueId value = 0; value < graph_.values.size(); ++value) {
      if (places_[value].stay != kNone && !places_[value].resident) evict(value);
    }
    for (const ValueId value : task.updates) --places_[value].holds;
    find_arrivals(id);
    placer_.value().place_alone(arrivals_);
  }

  void add_step(TaskId id) {
    const Task& task = graph_.tasks[id];
    find_arrivals(id);
    make_room();
    if (placer_) {
      if (!placer_->place(arrivals_, [this](ValueId value) { evict(value); })) start_from_empty(id);
      placer_->ran(task.seconds, arrivals_);
    }
    for (Arrival& arrival : arrivals_) {
      arrival.stay = add_stay(arrival.value, arrival.bytes, arrival.offset);
      if (!arrival.scratch) bring_in(arrival);
    }
    Step next{.task = id};
    next.stays.reserve(task.reads.size() + task.writes.size() + task.updates.size() + 1);
    for (const auto* operands : {&task.reads, &task.writes, &task.updates}) {
      for (const ValueId value : *operands)
        next.stays.push_back(use(value, operands != &task.reads));
    }
    if (task.workspace_bytes > 0) next.stays.push_back(use(kNone, true));
    schedule_.steps.push_back(std::move(next));
  }

  /// Notes that the current step touches a value, and returns its stay.
  std::uint32_t use(ValueId value, bool writes) {
    for (const Arrival& arrival : arrivals_) {
      if (arrival.scratch && arrival.value == value) return arrival.stay;
    }
    Place& place = places_[value];
    place.locked = false;
    schedule_.stays[place.stay].last_use = step();
    if (placer_) placer_->used(value, writes);
    if (writes) {
      place.last_write = step();
      place.written_at = places_.now();
      place.host_copy = kNone;
    }
    return place.stay;
  }

  void bring_in(const Arrival& arrival) {
    Place& place = places_[arrival.value];
    place.stay = arrival.stay;
    if (arrival.uploaded) {
      schedule_.stays[place.stay].source = place.host_copy;
      schedule_.host_copies[place.host_copy].last_read = step();
    }
    live_bytes_ += arrival.bytes;
  }

  void release(ValueId value) {
    const Stay& stay = schedule_.stays[std::exchange(places_[value].stay, kNone)];
    live_bytes_ -= stay.bytes;
    if (placer_) placer_->released(stay);
  }

  /// The download is issued as early as it can be: right after the value's last write.
  void offload(ValueId value) {
    const Place& place = places_[value];
    if (place.host_copy == kNone) {
      if (placer_) placer_->downloaded(value);
      schedule_.stays[place.stay].target = add_host_copy({.value = value,
                                                          .stay = place.stay,
                                                          .written = place.last_write,
                                                          .last_read = place.last_write});
    }
    release(value);
  }

  void retire_if_spent(ValueId value) {
    if (places_[value].stay != kNone && !places_[value].resident && places_.is_spent(value))
      evict(value);
  }

  void evict(ValueId value) {
    const bool spent = places_.is_spent(value);
    if (spent && graph_.values[value].role == Role::transient) {
      release(value);
    } else if (!spent && victims_.cheapest(value).recompute) {
      for (const ValueId anchor : victims_.anchors())
        places_.add_need(anchor, places_.horizon(value));
      places_[value].host_copy = kNone;
      release(value);
    } else {
      offload(value);
    }
  }

  void make_room() {
    std::size_t wanted = live_bytes_;
    for (const Arrival& arrival : arrivals_) wanted += arrival.bytes;
    std::vector<ValueId> chosen;
    while (wanted > policy_.capacity) {
      const ValueId victim = victims_.next();
      if (victim == kNone) break;
      places_[victim].locked = true;
      chosen.push_back(victim);
      wanted -= bytes(victim);
    }
    // A large late victim often makes the earlier ones needless.
    std::reverse(chosen.begin(), chosen.end());
    for (const ValueId victim : chosen) {
      places_[victim].locked = false;
      if (wanted + bytes(victim) <= policy_.capacity) {
        wanted += bytes(victim);
        victims_.nominate(victim);
      } else {
        evict(victim);
      }
    }
  }

  const TaskGraph& graph_;
  const Uses& uses_;
  const SweepPolicy& policy_;
  Whereabouts places_;
  Victims victims_;
  std::optional<Placer> placer_;
  std::size_t live_bytes_ = 0;
  std::vector<Arrival> arrivals_;  ///< Of the step that is being added.
  Schedule schedule_;
};

}  // namespace

std::optional<Schedule> sweep(const TaskGraph& graph, const Uses& uses, const Link& link,
                              const SweepPolicy& policy) {
  return Sweep(graph, uses, link, policy).run();
}

}  // namespace overspill::scheduler
