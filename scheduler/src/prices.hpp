#pragma once

#include <array>
#include <vector>

#include "scheduler/simulator.hpp"
#include "uses.hpp"

namespace overspill::scheduler {

/// Compute, upload and download. Collectives get their own queue only after the search.
inline constexpr std::size_t kPricedQueues = 3;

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

  /// The share of the host's price that falls on the periods from `first` to `last`.
  [[nodiscard]] double host_share(std::size_t first, std::size_t last) const {
    return host_before_[last + 1] - host_before_[first];
  }

  /// For the periods [first, end).
  void scale(Queue queue, std::size_t first, std::size_t end, double factor) {
    for (; first < end; ++first) table_[first][static_cast<std::size_t>(queue)] *= factor;
  }

  /// Moves each price, by the share `rate`, towards the part of that queue's work in that period
  /// which lay on the critical path. Averaged over rounds, that is the work's marginal cost.
  void learn(const TaskGraph& graph, const Uses& uses, const Link& link, const Plan& plan,
             const Prediction& prediction, double rate);
  /// Moves the host's price, by the share `rate`, onto the periods in which the host is fullest.
  void learn_host(const TaskGraph& graph, const Uses& uses, const Schedule& schedule, double rate);

 private:
  using Table = std::array<std::array<double, kPricedQueues>, Uses::kPeriods>;
  Table table_{};
  std::array<double, Uses::kPeriods + 1> host_before_{};  ///< Running sums of shares, from 0 to 1.
};

}  // namespace overspill::scheduler
