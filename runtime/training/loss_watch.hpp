#pragma once

#include <algorithm>

namespace overspill::training {

/// Tells from a run's losses whether its weights are still worth going back to.
struct LossWatch {
  double first = 0;
  double recent = 0;          ///< A moving average over about ten steps.
  double lowest = 0;          ///< Of that average.
  bool has_run_away = false;  ///< It lasts until the loss is good again.

  /// The floor is for a run that starts from trained weights, whose first loss may be tiny.
  [[nodiscard]] bool is_past_limit(double loss) const { return loss > 100 * std::max(first, 0.1); }

  /// Returns whether the weights that gave this loss are about as good as any before them. Being
  /// under the limit is not enough, since a ruined network's loss settles there too: at chance,
  /// which early in a run is less than twice the lowest.
  bool add(double loss) {
    if (first == 0) first = recent = lowest = loss;
    recent += (loss - recent) / 10;
    lowest = std::min(lowest, recent);
    const double highest_average = has_run_away ? 1.1 * lowest + 0.05 : 2 * lowest + 0.1;
    const bool is_good = loss <= 2 * lowest + 0.1 && recent <= highest_average;
    has_run_away = is_past_limit(loss) || (has_run_away && !is_good);
    return is_good;
  }
};

}  // namespace overspill::training
