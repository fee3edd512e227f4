#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "scheduler/planner.hpp"

namespace overspill::execution {

/// The planner's searches, with their results kept in a folder between runs. A result is filed
/// under the tasks, their costs, the request and the planner's source. It is only ever a saving: a
/// file that is missing, damaged or cannot be written means another search.
class PlanCache {
 public:
  /// A default host budget follows the free memory, and so differs a little from run to run.
  /// Results for a `varying` one therefore also serve other budgets, unless theirs held them back.
  enum class HostBudget : std::uint8_t { exact, varying };

  /// Keeps nothing.
  PlanCache() = default;
  /// The files that were used longest ago go when the folder holds more than `most_bytes`.
  PlanCache(std::filesystem::path folder, HostBudget host_budget,
            std::size_t most_bytes = std::size_t{64} << 20U)
      : folder_(std::move(folder)), host_budget_(host_budget), most_bytes_(most_bytes) {}

  /// As `scheduler::make_plan`. A stored plan is verified again, and held to both budgets.
  [[nodiscard]] scheduler::Plan make_plan(const scheduler::TaskGraph& graph,
                                          const scheduler::Request& request) const;
  /// As `scheduler::estimate_seconds`.
  [[nodiscard]] double estimate_seconds(const scheduler::TaskGraph& graph,
                                        const scheduler::Request& request) const;

 private:
  std::filesystem::path folder_;
  HostBudget host_budget_ = HostBudget::exact;
  std::size_t most_bytes_ = 0;
};

}  // namespace overspill::execution
