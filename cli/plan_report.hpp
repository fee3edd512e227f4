// A plan, for a reader. Its JSON is in report.hpp.
#pragma once

#include <string>
#include <vector>

#include "budget_sweep.hpp"
#include "job.hpp"

namespace overspill::cli {

/// Such as "resnet50, batch 32 x 224 x 224 x 3, 10 classes".
std::string job_title(const Job& job);

/// A few lines: memory with and without Overspill, the slowdown, and what causes it.
std::string overview_text(const Job& job, const PlanSummary& plan);

/// What is kept, offloaded and recomputed. Layers are grouped by name until they fit a screen.
std::string layers_text(const PlanSummary& plan);

std::string sweep_text(const std::vector<SweepPoint>& sweep);

}  // namespace overspill::cli
