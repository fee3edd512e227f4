// A profile, for a reader and on the disk. Its JSON is in report.hpp.
#pragma once

#include <filesystem>

#include "job.hpp"

namespace overspill::cli {

inline constexpr const char* kTraceFile = "trace.json";
inline constexpr const char* kReportFile = "report.html";

std::string profile_text(const ProfileSummary& profile, const PlanSummary& plan,
                         const std::string& hardware);

/// Writes both files, and returns a line that says so.
std::string write_profile(const Profile& profile, const Job& job,
                          const std::filesystem::path& folder);

/// Writes `plan --report`'s file and returns its path. Unasked, it replaces only another report.
std::filesystem::path write_predicted_report(const Arguments& arguments, const Job& job);

}  // namespace overspill::cli
