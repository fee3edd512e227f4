#pragma once

#include <algorithm>
#include <vector>

#include "uses.hpp"

namespace overspill::scheduler {

/// The first of some sorted tasks that is `task` or later, or kNone.
inline TaskId first_from(const std::vector<TaskId>& tasks, TaskId task) {
  const auto found = std::lower_bound(tasks.begin(), tasks.end(), task);
  return found == tasks.end() ? kNone : *found;
}

/// Where one value is during a sweep, and when it will be needed.
struct Place {
  /// Sorted: its users, and tasks for which it may be the input of a recomputation.
  std::vector<TaskId> needs;
  std::uint32_t stay = kNone;
  std::uint32_t host_copy = kNone;  ///< Only if that holds the current version.
  std::uint32_t last_write = 0;     ///< A step.
  TaskId written_at = 0;
  int holds = 0;        ///< Unfinished runs that wait to read it. It cannot be dropped meanwhile.
  bool locked = false;  ///< An operand of the step that is being placed.
  bool resident = false;

  [[nodiscard]] bool exists() const { return stay != kNone || host_copy != kNone; }
  [[nodiscard]] bool needed_from(TaskId task) const {
    return !needs.empty() && needs.back() >= task;
  }
};

/// The invariant: a value that has a need ahead is on the device, on the host, or can be remade
/// from values that are needed at least until its own horizon.
class Whereabouts {
 public:
  Whereabouts(const TaskGraph& graph, const Uses& uses)
      : graph_(graph), uses_(uses), places_(graph.values.size()), expiries_(graph.tasks.size()) {
    for (ValueId value = 0; value < places_.size(); ++value)
      places_[value].needs = uses.users[value];
  }

  Place& operator[](ValueId value) { return places_[value]; }
  const Place& operator[](ValueId value) const { return places_[value]; }
  [[nodiscard]] std::size_t bytes(ValueId value) const {
    return aligned(graph_.values[value].bytes);
  }

  /// The first task that has not run yet.
  [[nodiscard]] TaskId now() const { return now_; }
  void advance() { ++now_; }

  /// The task that next needs a value, or kNone.
  [[nodiscard]] TaskId next_need(ValueId value) const {
    return places_[value].holds > 0 ? now_ : first_from(places_[value].needs, now_);
  }
  [[nodiscard]] bool is_spent(ValueId value) const {
    return places_[value].holds == 0 && !places_[value].needed_from(now_);
  }
  /// The task by which a dropped value has surely been remade, or is no longer wanted.
  [[nodiscard]] TaskId horizon(ValueId value) const {
    const TaskId user = first_from(uses_.users[value], now_);
    return user != kNone ? user : places_[value].needs.back();
  }
  /// The values whose last need may be `task`, although it does not touch them.
  [[nodiscard]] const std::vector<ValueId>& expiries(TaskId task) const { return expiries_[task]; }

  void add_need(ValueId value, TaskId task) {
    auto& needs = places_[value].needs;
    const auto at = std::lower_bound(needs.begin(), needs.end(), task);
    if (at == needs.end()) expiries_[task].push_back(value);
    if (at == needs.end() || *at != task) needs.insert(at, task);
  }

  /// Makes small inputs of large results, such as neighbour indices, last as long as those results.
  void keep_seeds() {
    constexpr std::size_t kSeedRatio = 8;
    for (auto id = static_cast<TaskId>(graph_.tasks.size()); id-- > 0;) {
      for (const ValueId result : graph_.tasks[id].writes) {
        if (uses_.remaker[result] == kNone || places_[result].needs.empty()) continue;
        for (const ValueId input : graph_.tasks[id].reads) {
          const TaskId last = places_[result].needs.back();
          const bool transient = graph_.values[input].role == Role::transient;
          if (transient && bytes(input) * kSeedRatio <= bytes(result) &&
              !places_[input].needed_from(last)) {
            add_need(input, last);
          }
        }
      }
    }
  }

 private:
  const TaskGraph& graph_;
  const Uses& uses_;
  std::vector<Place> places_;
  std::vector<std::vector<ValueId>> expiries_;
  TaskId now_ = 0;
};

}  // namespace overspill::scheduler
