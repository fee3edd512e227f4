// A profile, for a reader and on the disk.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "report.hpp"
#include "training/run_files.hpp"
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

std::string report_profile(const Profile& profile, const Trainer& trainer, const Job& job,
                           const fs::path& folder) {
  profile.write_trace(folder / kTraceFile);
  profile.write_report(folder / kReportFile, job_title(job));
  const ProfileSummary& summary = profile.summary();
  const PlanSummary& plan = trainer.plan();
  const auto part = [&](double seconds) {
    return fmt::format("{} ({:.1f}%)", format_duration(std::max(seconds, 0.0)),
                       100 * std::max(seconds, 0.0) / summary.step_seconds);
  };
  std::string text = fmt::format(
      "{}, over {} step{} measured on {}\n"
      "  step       {}: {:.2f} times the predicted {}, and {:.2f} times the bound\n"
      "  compute    {}, of which recomputation {}\n"
      "  stalled    {}: for copies {}, for data {}, between launches {}\n"
      "  copies     {}, {:.1f}% hidden behind compute; {} up and {} down\n",
      summary.verdict, summary.steps, summary.steps > 1 ? "s" : "",
      trainer.device() == "cpu" ? "the CPU" : printable(trainer.hardware()),
      format_duration(summary.step_seconds), summary.step_seconds / plan.predicted_seconds,
      format_duration(plan.predicted_seconds), summary.step_seconds / plan.lower_bound_seconds,
      part(summary.compute_seconds), part(summary.recompute_seconds), part(summary.stall_seconds),
      part(summary.link_stall_seconds), part(summary.data_stall_seconds),
      part(summary.launch_stall_seconds()), format_duration(summary.copy_seconds),
      100 * summary.hidden_copy_fraction, rate_text(summary.upload_bytes_per_second),
      rate_text(summary.download_bytes_per_second));
  if (plan.ranks > 1) {
    text += fmt::format(
        "  ranks      {}; collectives take {}, {:.1f}% hidden behind compute, and stall it for "
        "{}\n",
        plan.ranks, format_duration(summary.collective_seconds),
        100 * summary.hidden_collective_fraction, part(summary.collective_stall_seconds));
  }
  text += slabs_text(plan);
  const char* heading = "waited for";
  for (const Stall& stall : summary.worst_stalls) {
    if (stall.seconds < std::max(0.001 * summary.step_seconds, 5e-5)) break;
    text += fmt::format("  {:<10} {}: {} to {}, {}\n", heading, printable(stall.layer),
                        stall.tensor, stall.for_room ? "download" : "upload", part(stall.seconds));
    heading = "";
  }
  return text + fmt::format("  advice     {}\nopen {} in a browser, or {} in Perfetto\n",
                            summary.advice, printable(folder / kReportFile), kTraceFile);
}

fs::path write_predicted_report(const Arguments& arguments, const Job& job) {
  std::error_code failure;
  fs::path path = arguments.report.value().empty() ? fs::path(arguments.config.out) / kReportFile
                                                   : fs::path(*arguments.report);
  if (!path.has_filename() || fs::is_directory(path, failure)) path /= kReportFile;
  if (fs::exists(path, failure) &&
      !(fs::is_regular_file(path) && (arguments.config.overwrite || is_predicted_report(path)))) {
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
