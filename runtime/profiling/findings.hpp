#pragma once

#include "profiling/analysis.hpp"

namespace overspill::profiling {

/// A predicted step time over the in-core one.
struct BudgetPoint {
  std::size_t device_bytes = 0;
  double slowdown = 0;
};

/// All that stands behind a Profile.
struct Findings {
  bool predicted = false;
  std::string machine;
  PlanSummary plan;
  std::size_t device_budget = 0;
  Timeline timeline;
  Analysis analysis;
  std::vector<BudgetPoint> budgets;
};

std::string trace_json(const Findings& findings);
std::string report_html(const Findings& findings, const std::string& title);

}  // namespace overspill::profiling
