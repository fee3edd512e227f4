#include "profile_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "plan_report.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

namespace fs = std::filesystem;

bool is_predicted_report(const fs::path& path) {
  std::string start(100, ' ');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start.find(R"(data-overspill-report="predicted")") != std::string::npos;
}

std::string rate_text(double bytes_per_second) {
  return bytes_per_second < 1e9 ? fmt::format("{:.1f} MB/s", bytes_per_second / 1e6)
                                : fmt::format("{:.2f} GB/s", bytes_per_second / 1e9);
}

}  // namespace

std::string profile_text(const ProfileSummary& profile, const PlanSummary& plan,
                         const std::string& hardware) {
  const auto part = [&](double seconds) {
    return fmt::format("{} ({:.1f}%)", format_duration(std::max(seconds, 0.0)),
                       100 * std::max(seconds, 0.0) / profile.step_seconds);
  };
  std::string text = fmt::format(
      "{}, over {} step{} measured on {}\n"
      "  step       {}: {:.2f} times the predicted {}, and {:.2f} times the bound\n"
      "  compute    {}, of which recomputation {}\n"
      "  stalled    {}: for copies {}, for data {}, between launches {}\n"
      "  copies     {}, {:.1f}% hidden behind compute; {} up and {} down\n",
      profile.verdict, profile.steps, profile.steps > 1 ? "s" : "", hardware,
      format_duration(profile.step_seconds), profile.step_seconds / plan.predicted_seconds,
      format_duration(plan.predicted_seconds), profile.step_seconds / plan.lower_bound_seconds,
      part(profile.compute_seconds), part(profile.recompute_seconds), part(profile.stall_seconds),
      part(profile.link_stall_seconds), part(profile.data_stall_seconds),
      part(profile.stall_seconds - profile.link_stall_seconds - profile.data_stall_seconds),
      format_duration(profile.copy_seconds), 100 * profile.hidden_copy_fraction,
      rate_text(profile.upload_bytes_per_second), rate_text(profile.download_bytes_per_second));
  const char* heading = "waited for";
  for (const Stall& stall : profile.worst_stalls) {
    if (stall.seconds < std::max(0.001 * profile.step_seconds, 5e-5)) break;
    text += fmt::format("  {:<10} {}: {} to {}, {}\n", heading, printable(stall.layer),
                        stall.tensor, stall.for_room ? "download" : "upload", part(stall.seconds));
    heading = "";
  }
  return text + fmt::format("  advice     {}\n", profile.advice);
}

std::string write_profile(const Profile& profile, const Job& job, const fs::path& folder) {
  profile.write_trace(folder / kTraceFile);
  profile.write_report(folder / kReportFile, job_title(job));
  return fmt::format("open {} in a browser, or {} in Perfetto\n", printable(folder / kReportFile),
                     kTraceFile);
}

fs::path write_predicted_report(const Arguments& arguments, const Job& job) {
  std::error_code failure;
  fs::path path = arguments.report.value().empty() ? fs::path(arguments.out) / kReportFile
                                                   : fs::path(*arguments.report);
  if (!path.has_filename() || fs::is_directory(path, failure)) path /= kReportFile;
  if (fs::exists(path, failure) &&
      !(fs::is_regular_file(path) && (arguments.overwrite || is_predicted_report(path)))) {
    throw std::invalid_argument(fmt::format(
        "--report: {} is there already; name another file, or add --overwrite", path.string()));
  }
  const Profile profile = predict_profile(job.model, job.trainer);
  try {
    if (path.has_parent_path()) fs::create_directories(path.parent_path());
    profile.write_report(path, job_title(job));
  } catch (const std::runtime_error& problem) {
    throw std::invalid_argument(fmt::format("--report: {}", problem.what()));
  }
  return path;
}

}  // namespace overspill::cli
