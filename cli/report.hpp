// Results, as JSON and as text. docs/commands.md lists the keys.
#pragma once

#include <optional>
#include <string>

#include "budget_sweep.hpp"
#include "job.hpp"

namespace overspill::cli {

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
};

// Each JSON result is one object on one line.
std::string as_json(const PlanSummary& plan, const std::vector<SweepPoint>& sweep);
std::string as_json(const Outcome& outcome);
/// For `profile`, whose figures are at the top.
std::string profile_json(const Outcome& outcome);
std::string as_json(const PreparedData& prepared);
std::string as_json(const StepReport& step);
std::string error_json(const std::string& message);
/// Everything that decides a run's result, and what is needed to use its weights on new data.
std::string settings_json(const Arguments& arguments, const Job& job, const Trainer& trainer);

std::string as_text(const Job& job, const Outcome& outcome);

}  // namespace overspill::cli
