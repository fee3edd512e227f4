#pragma once

#include <queue>
#include <tuple>
#include <vector>

#include "sweep.hpp"
#include "whereabouts.hpp"

namespace overspill::scheduler {

/// Chooses what leaves the device, and how. A value's score is the cost of evicting it over the
/// byte-seconds that this frees.
class Victims {
 public:
  Victims(const TaskGraph& graph, const Uses& uses, const Link& link, const SweepPolicy& policy,
          const Whereabouts& places);

  struct Eviction {
    double cost = 0;
    bool recompute = false;
  };

  /// The cheaper way to take a value that has a need ahead off the device.
  Eviction cheapest(ValueId value);
  /// After `cheapest` chose to recompute, the inputs that must last until that is done.
  [[nodiscard]] const std::vector<ValueId>& anchors() const { return anchors_; }
  /// What the memory that a value holds until its next need is worth, going by recent victims.
  [[nodiscard]] double rent(ValueId value) const;

  /// Makes a value a candidate, or renews it. Needed after each use, and after it was passed over.
  void nominate(ValueId value);
  /// The unlocked value with about the least score, or kNone.
  ValueId next();

 private:
  struct Nominee {
    double score;
    ValueId value;
    std::uint32_t number;

    bool operator>(const Nominee& other) const {
      return std::tie(score, value) > std::tie(other.score, other.value);
    }
  };

  [[nodiscard]] double price(Queue queue, TaskId when) const;
  [[nodiscard]] double copy_cost(ValueId value, double per_second) const;
  [[nodiscard]] double idle_seconds(TaskId until) const;
  [[nodiscard]] double byte_seconds(ValueId value, TaskId until) const;
  [[nodiscard]] double least_score(ValueId value) const;
  double remake_cost(ValueId value, TaskId when);

  const TaskGraph& graph_;
  const Uses& uses_;
  const Link& link_;
  const SweepPolicy& policy_;
  const Whereabouts& places_;
  std::priority_queue<Nominee, std::vector<Nominee>, std::greater<>> nominees_;
  std::vector<std::uint32_t> nominations_;  ///< By value. Only its last entry is valid.
  double memory_price_ = 0;                 ///< Seconds for a byte-second.
  // The recomputation that is being priced.
  std::vector<ValueId> visited_;
  std::vector<ValueId> anchors_;
  std::size_t chain_tasks_ = 0;
};

}  // namespace overspill::scheduler
