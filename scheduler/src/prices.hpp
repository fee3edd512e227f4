#pragma once

#include <array>
#include <vector>

#include "scheduler/simulator.hpp"
#include "uses.hpp"

namespace overspill::scheduler {

/// What a second on each queue costs the step, in each of its periods. A copy is nearly free while
/// the link is idle and dear while compute waits for it, and no single price says both.
class Prices {
 public:
  Prices() = default;
  /// In every period, a second of copying is worth `copy` seconds of compute.
  explicit Prices(double copy);

  [[nodiscard]] double of(Queue queue, std::size_t period) const {
    return table_[period][static_cast<std::size_t>(queue)];
  }

  /// For the periods [first, end).
  void scale(Queue queue, std::size_t first, std::size_t end, double factor) {
    for (; first < end; ++first) table_[first][static_cast<std::size_t>(queue)] *= factor;
  }

  /// Moves each price, by the share `rate`, towards the part of that queue's work in that period
  /// which lay on the critical path. Averaged over rounds, that is the work's marginal cost.
  void learn(const TaskGraph& graph, const Uses& uses, const Link& link, const Plan& plan,
             const Prediction& prediction, double rate);

 private:
  using Table = std::array<std::array<double, kQueueCount>, Uses::kPeriods>;
  Table table_{};
};

}  // namespace overspill::scheduler
