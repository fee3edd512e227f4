#include "budget_sweep.hpp"

#include <bit>

namespace overspill::cli {

std::vector<SweepPoint> sweep_budgets(const Model& model, TrainerOptions options,
                                      const PlanSummary& asked) {
  constexpr std::size_t kMostPoints = 9;
  // Only some tiles have measured costs, and rows must be comparable.
  options.cost_cache.clear();
  std::vector<SweepPoint> points;
  for (std::size_t budget = asked.in_core_bytes;
       budget >= asked.minimum_device_bytes && points.size() < kMostPoints;
       budget = std::bit_floor(budget - 1)) {
    options.device_memory = budget;
    SweepPoint& point = points.emplace_back(SweepPoint{budget});
    try {
      point.plan = plan(model, options);
    } catch (const BudgetError& refusal) {
      point.least_host_bytes = refusal.least_bytes();
    }
  }
  return points;
}

}  // namespace overspill::cli
