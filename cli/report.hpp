// Results, as text for a reader and as JSON. docs/commands.md lists the keys.
#pragma once

#include "arguments.hpp"
#include "training/training_run.hpp"

namespace overspill::cli {

struct SweepPoint {
  std::size_t budget = 0;
  std::optional<PlanSummary> plan;  ///< Empty if the host budget is too small for one.
  std::size_t least_host_bytes = 0;
};

/// Such as "resnet50, batch 32 x 224 x 224 x 3, 10 classes".
std::string job_title(const Job& job);
/// A few lines: memory with and without Overspill, the slowdown, and what causes it.
std::string overview_text(const Job& job, const PlanSummary& plan);
/// A line, or nothing if samples are not cut.
std::string slabs_text(const PlanSummary& plan);
/// What is kept, offloaded and recomputed. Layers are grouped by name until they fit a screen.
std::string layers_text(const PlanSummary& plan);
std::string sweep_text(const std::vector<SweepPoint>& sweep);

/// The means, on one line without its end.
std::string metrics_line(const Metrics& metrics);
/// That line and a row for each class, if they fit a screen. `names` may be empty.
std::string metrics_text(const Metrics& metrics, const std::vector<std::string>& names,
                         bool with_confusion);
std::string as_text(const Run& run, const RunResult& result);

/// Writes the trace and the report, and returns a summary that says where they are.
std::string report_profile(const Profile& profile, const Trainer& trainer, const Job& job,
                           const std::filesystem::path& folder);
/// Writes `plan --report`'s file and returns its path. Unasked, it replaces only another report.
std::filesystem::path write_predicted_report(const Arguments& arguments, const Job& job);

Json metrics_object(const Metrics& metrics);
Json plan_object(const PlanSummary& plan);

// Each JSON result is one object on one line.
std::string as_json(const PlanSummary& plan, const std::vector<SweepPoint>& sweep);
std::string as_json(const Run& run, const RunResult& result,
                    const std::optional<ProfileSummary>& profile);
/// For `profile`, whose figures are at the top.
std::string profile_json(const ProfileSummary& profile, const Trainer& trainer,
                         const std::string& folder);
std::string as_json(const PreparedData& prepared);
std::string error_json(const std::string& message);

}  // namespace overspill::cli
