#include "sweep.hpp"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

namespace overspill::scheduler {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();
/// The most tasks that one decision to recompute may involve.
constexpr std::size_t kLongestChain = 24;
/// A sweep is abandoned once it has this many steps for each task.
constexpr std::size_t kMostStepsPerTask = 8;
/// An input this many times smaller than its task's result is worth keeping to remake the result.
constexpr std::size_t kSeedRatio = 8;
/// Two uses this few tasks apart are taken to share one upload or recomputation.
constexpr TaskId kNearby = 8;

/// The invariant: a value that has a need ahead is on the device, on the host, or can be remade
/// from values that are needed at least until its own horizon.
class Sweep {
 public:
  Sweep(const TaskGraph& graph, const Uses& uses, const Link& link, const SweepPolicy& policy)
      : graph_(graph), uses_(uses), link_(link), policy_(policy), places_(graph.values.size()) {
    for (ValueId value = 0; value < places_.size(); ++value) {
      places_[value].needs = uses.users[value];
      const Role role = graph.values[value].role;
      if (role == Role::input || role == Role::state) add_host_copy({.value = value});
    }
    settle_residents();
    if (policy.copy_price > 0) keep_seeds();
  }

  std::optional<Schedule> run() && {
    while (now_ < graph_.tasks.size()) {
      if (!run_task(now_)) return std::nullopt;
      // Needs that only served recomputation expire without any task touching the value.
      for (std::size_t i = on_device_.size(); i-- > 0;) {
        if (!needed_from(on_device_[i], now_)) retire(on_device_[i]);
      }
    }
    for (Stay& stay : schedule_.stays) {
      if (stay.resident) stay.last_use = step() - 1;
      stay.begin = stay.first_use;
      stay.end = stay.last_use;
    }
    return std::move(schedule_);
  }

 private:
  struct Place {
    std::vector<TaskId>
        needs;  ///< Sorted: its users, and tasks it may be a recomputation's input for.
    std::uint32_t stay = kNone;
    std::uint32_t host_copy = kNone;  ///< Only if it holds the current version.
    std::uint32_t last_write = 0;
    int holds = 0;  ///< Unfinished runs that wait to read it. It cannot be dropped meanwhile.
    bool locked = false;
    bool resident = false;

    [[nodiscard]] bool exists() const { return stay != kNone || host_copy != kNone; }
  };

  /// What remaking a value involves.
  struct Chain {
    std::vector<ValueId> visited;
    std::vector<ValueId> anchors;  ///< Inputs that must last until the chain runs.
    std::size_t tasks = 0;
  };

  [[nodiscard]] std::uint32_t step() const {
    return static_cast<std::uint32_t>(schedule_.steps.size());
  }
  [[nodiscard]] std::size_t bytes(ValueId value) const {
    return aligned(graph_.values[value].bytes);
  }
  [[nodiscard]] bool needed_from(ValueId value, TaskId task) const {
    const auto& needs = places_[value].needs;
    return !needs.empty() && needs.back() >= task;
  }
  [[nodiscard]] static TaskId first_from(const std::vector<TaskId>& tasks, TaskId task) {
    const auto found = std::lower_bound(tasks.begin(), tasks.end(), task);
    return found == tasks.end() ? kNone : *found;
  }
  /// The task by which a dropped value has surely been remade, or is no longer wanted.
  [[nodiscard]] TaskId horizon(ValueId value) const {
    const TaskId user = first_from(uses_.users[value], now_);
    return user != kNone ? user : places_[value].needs.back();
  }

  void add_need(ValueId value, TaskId task) {
    auto& needs = places_[value].needs;
    const auto at = std::lower_bound(needs.begin(), needs.end(), task);
    if (at == needs.end() || *at != task) needs.insert(at, task);
  }

  std::uint32_t add_host_copy(const HostCopy& copy) {
    schedule_.host_copies.push_back(copy);
    return places_[copy.value].host_copy = schedule_.host_copies.size() - 1;
  }

  std::uint32_t add_stay(ValueId value, std::size_t size) {
    schedule_.stays.push_back(
        {.value = value, .bytes = size, .first_use = step(), .last_use = step()});
    return schedule_.stays.size() - 1;
  }

  void settle_residents() {
    std::vector<ValueId> state;
    for (ValueId value = 0; value < places_.size(); ++value) {
      if (graph_.values[value].role == Role::state && !uses_.users[value].empty()) {
        state.push_back(value);
      }
    }
    std::stable_sort(state.begin(), state.end(),
                     [&](ValueId a, ValueId b) { return bytes(a) < bytes(b); });
    for (const ValueId value : state) {
      if (live_bytes_ + bytes(value) > policy_.resident_bytes) break;
      places_[value].resident = true;
      places_[value].stay = add_stay(value, bytes(value));
      schedule_.stays.back().resident = true;
      live_bytes_ += bytes(value);
    }
    resident_bytes_ = live_bytes_;
  }

  /// Small inputs of large results, such as neighbour indices, last as long as those results.
  void keep_seeds() {
    for (auto id = static_cast<TaskId>(graph_.tasks.size()); id-- > 0;) {
      for (const ValueId result : graph_.tasks[id].writes) {
        if (uses_.remaker[result] == kNone || places_[result].needs.empty()) continue;
        for (const ValueId input : graph_.tasks[id].reads) {
          const TaskId last = places_[result].needs.back();
          const bool transient = graph_.values[input].role == Role::transient;
          if (transient && bytes(input) * kSeedRatio <= bytes(result) &&
              !needed_from(input, last)) {
            add_need(input, last);
          }
        }
      }
    }
  }

  /// Remakes the missing inputs of a task, then gives it a step. False if recomputation ran away.
  bool run_task(TaskId id) {  // NOLINT(misc-no-recursion): as deep as the model, at most
    if (step() > kMostStepsPerTask * graph_.tasks.size()) return false;
    const Task& task = graph_.tasks[id];
    for (const ValueId value : task.reads) ++places_[value].holds;
    for (const ValueId value : task.reads) {
      if (!places_[value].exists() && !run_task(uses_.remaker[value])) return false;
    }
    const bool alone = resident_bytes_ + uses_.footprints[id] > policy_.isolate_above;
    if (alone) evict_all();
    add_step(id);
    if (id == now_) ++now_;
    for (const ValueId value : task.reads) --places_[value].holds;
    for (const ValueId value : task.operands()) {
      const Place& place = places_[value];
      const bool spent = place.holds == 0 && !needed_from(value, now_);
      if (spent && place.stay != kNone && !place.resident) retire(value);
    }
    if (alone) evict_all();
    return true;
  }

  void add_step(TaskId id) {
    const Task& task = graph_.tasks[id];
    const std::vector<ValueId> operands = task.operands();
    const auto is_write = [&](std::size_t i) {
      return i >= task.reads.size() && i < task.reads.size() + task.writes.size();
    };
    std::size_t incoming = aligned(task.workspace_bytes);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Place& place = places_[operands[i]];
      if (is_write(i) || (place.stay == kNone && !place.locked)) incoming += bytes(operands[i]);
      if (!is_write(i)) place.locked = true;
    }
    // A result that still exists is written to scratch space, even if it is evicted just below.
    std::vector<bool> surplus(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const ValueId value = operands[i];
      surplus[i] =
          is_write(i) && id != now_ && (places_[value].exists() || uses_.remaker[value] == kNone);
    }
    make_room(incoming);

    Step next{.task = id};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const ValueId value = operands[i];
      Place& place = places_[value];
      place.locked = false;
      if (surplus[i]) {
        next.stays.push_back(add_stay(value, bytes(value)));
        continue;
      }
      if (place.stay == kNone) bring_in(value);
      schedule_.stays[place.stay].last_use = step();
      if (i >= task.reads.size()) {
        place.last_write = step();
        place.host_copy = kNone;
      }
      next.stays.push_back(place.stay);
    }
    if (task.workspace_bytes > 0) {
      next.stays.push_back(add_stay(kNone, aligned(task.workspace_bytes)));
    }
    schedule_.steps.push_back(std::move(next));
  }

  void bring_in(ValueId value) {
    Place& place = places_[value];
    place.stay = add_stay(value, bytes(value));
    if (place.host_copy != kNone) {
      schedule_.stays.back().source = place.host_copy;
      HostCopy& copy = schedule_.host_copies[place.host_copy];
      copy.first_read = std::min(copy.first_read, step());
      copy.last_read = step();
    }
    on_device_.push_back(value);
    live_bytes_ += bytes(value);
  }

  void release(ValueId value) {
    on_device_.erase(std::find(on_device_.begin(), on_device_.end(), value));
    live_bytes_ -= bytes(value);
    places_[value].stay = kNone;
  }

  /// The download is issued as early as it can be: right after the value's last write.
  void offload(ValueId value) {
    const Place& place = places_[value];
    if (place.host_copy == kNone) {
      schedule_.stays[place.stay].target = add_host_copy({.value = value,
                                                          .stay = place.stay,
                                                          .written = place.last_write,
                                                          .last_read = place.last_write});
    }
    release(value);
  }

  void retire(ValueId value) {
    if (graph_.values[value].role == Role::transient) {
      release(value);
    } else {
      offload(value);
    }
  }

  [[nodiscard]] double copy_cost(ValueId value, int copies) const {
    const double price = policy_.copy_price > 0 ? policy_.copy_price : 1.0;
    return price * copies * link_.seconds(bytes(value));
  }

  /// The seconds it would take to remake `value` just before task `when`.
  double remake_cost(ValueId value, TaskId when, Chain& chain) const {  // NOLINT(misc-no-recursion)
    const TaskId maker = uses_.remaker[value];
    if (maker == kNone || when > uses_.deadline[maker] || ++chain.tasks > kLongestChain) {
      return kImpossible;
    }
    double cost = graph_.tasks[maker].seconds;
    for (const ValueId input : graph_.tasks[maker].reads) {
      const Place& place = places_[input];
      if (place.resident || std::count(chain.visited.begin(), chain.visited.end(), input)) continue;
      chain.visited.push_back(input);
      if (graph_.values[input].role == Role::transient && !needed_from(input, when)) {
        cost += remake_cost(input, when, chain);
        continue;
      }
      chain.anchors.push_back(input);
      const bool fetched_anyway =
          first_from(place.needs, when - std::min(when, kNearby)) <= when + kNearby;
      if (place.stay != kNone || fetched_anyway) continue;
      cost += place.host_copy != kNone ? copy_cost(input, 1) : remake_cost(input, when, chain);
    }
    return cost;
  }

  struct Eviction {
    double cost = 0;
    bool recompute = false;
  };

  /// The cheaper way to take `value` off the device. Leaves its recomputation in `chain_`.
  Eviction cheapest_eviction(ValueId value) {
    const Place& place = places_[value];
    if (place.host_copy != kNone) return {copy_cost(value, 1), false};
    const Eviction by_copy{copy_cost(value, 2), false};
    if (policy_.copy_price == 0 || place.holds > 0 || uses_.remaker[value] == kNone) return by_copy;
    chain_.visited.clear();
    chain_.anchors.clear();
    chain_.tasks = 0;
    const double remake = remake_cost(value, horizon(value), chain_);
    return remake < by_copy.cost ? Eviction{remake, true} : by_copy;
  }

  void evict(ValueId value) {
    if (places_[value].holds == 0 && !needed_from(value, now_)) {
      retire(value);
    } else if (cheapest_eviction(value).recompute) {
      for (const ValueId anchor : chain_.anchors) add_need(anchor, horizon(value));
      release(value);
    } else {
      offload(value);
    }
  }

  void evict_all() {
    while (!on_device_.empty()) evict(on_device_.back());
  }

  /// The unlocked value with the least cost for the byte-seconds that it frees, or kNone.
  ValueId best_victim() {
    ValueId best = kNone;
    double best_score = kImpossible;
    const double instant = uses_.start_seconds.back() * 1e-9 + 1e-12;
    for (const ValueId value : on_device_) {
      const Place& place = places_[value];
      if (place.locked) continue;
      const TaskId next = place.holds > 0 ? now_ : first_from(place.needs, now_);
      if (next == kNone) return value;
      const double idle = uses_.start_seconds[next] - uses_.start_seconds[now_] + instant;
      const double freed = static_cast<double>(bytes(value)) * idle;
      // Pricing a chain is the costly part, so first try the least that it could come to.
      const TaskId maker = uses_.remaker[value];
      const double floor =
          std::min(copy_cost(value, 1), maker == kNone ? kImpossible : graph_.tasks[maker].seconds);
      if (floor / freed >= best_score) continue;
      const double score = cheapest_eviction(value).cost / freed;
      if (score < best_score) std::tie(best, best_score) = std::pair(value, score);
    }
    return best;
  }

  void make_room(std::size_t incoming) {
    std::size_t wanted = live_bytes_ + incoming;
    std::vector<ValueId> victims;
    while (wanted > policy_.capacity) {
      const ValueId victim = best_victim();
      if (victim == kNone) break;
      places_[victim].locked = true;
      victims.push_back(victim);
      wanted -= bytes(victim);
    }
    // A large late victim often makes the earlier ones needless.
    std::reverse(victims.begin(), victims.end());
    for (const ValueId victim : victims) {
      places_[victim].locked = false;
      if (wanted + bytes(victim) <= policy_.capacity) {
        wanted += bytes(victim);
      } else {
        evict(victim);
      }
    }
  }

  const TaskGraph& graph_;
  const Uses& uses_;
  Link link_;
  SweepPolicy policy_;
  std::vector<Place> places_;
  std::vector<ValueId> on_device_;  ///< Residents are left out.
  std::size_t live_bytes_ = 0;
  std::size_t resident_bytes_ = 0;
  TaskId now_ = 0;  ///< The first task that has not run yet.
  Chain chain_;
  Schedule schedule_;
};

}  // namespace

std::optional<Schedule> sweep(const TaskGraph& graph, const Uses& uses, const Link& link,
                              const SweepPolicy& policy) {
  return Sweep(graph, uses, link, policy).run();
}

}  // namespace overspill::scheduler
