// Results, as JSON and as text. docs/commands.md lists the keys.
#pragma once

#include <optional>
#include <string>

#include "budget_sweep.hpp"
#include "job.hpp"
#include "json.hpp"

namespace overspill::cli {

/// The highest accuracy so far, or mIoU where each point has a label.
struct Best {
  std::int64_t step = 0;
  double score = 0;
};

struct Outcome {
  std::string device;
  std::string hardware;
  std::int64_t steps = 0;
  double loss = 0;
  std::optional<double> step_seconds;
  PlanSummary plan;
  std::optional<Metrics> metrics;
  std::optional<ProfileSummary> profile;
  std::string folder;
  std::optional<Best> best;
};

Json plan_object(const PlanSummary& plan);

// Each JSON result is one object on one line.
std::string as_json(const PlanSummary& plan, const std::vector<SweepPoint>& sweep);
std::string as_json(const Outcome& outcome);
/// For `profile`, whose figures are at the top.
std::string profile_json(const Outcome& outcome);
std::string as_json(const PreparedData& prepared);
std::string as_json(const StepReport& step);
std::string error_json(const std::string& message);

std::string as_text(const Job& job, const Outcome& outcome);

}  // namespace overspill::cli
