#pragma once

#include <optional>
#include <vector>

#include "overspill/plan.hpp"

namespace overspill::cli {

struct SweepPoint {
  std::size_t budget = 0;
  std::optional<PlanSummary> plan;  ///< Empty if the host budget is too small for one.
  std::size_t least_host_bytes = 0;
};

/// Plans at falling device budgets, from the in-core size of `asked` to near its least.
std::vector<SweepPoint> sweep_budgets(const Model& model, TrainerOptions options,
                                      const PlanSummary& asked);

}  // namespace overspill::cli
