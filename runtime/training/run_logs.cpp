#include "training/run_logs.hpp"

#include <fstream>

#include "io/events.hpp"
#include "training/run_files.hpp"

namespace overspill::training {
namespace {

/// The bytes up to the end of the last whole line of `step` or an earlier one.
std::size_t bytes_through(const std::filesystem::path& log, std::int64_t step) {
  if (!std::filesystem::is_regular_file(log)) return 0;
  std::ifstream file(log, std::ios::binary);
  std::size_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    Json entry = Json::parse(line, nullptr, false);
    if (!entry.is_object() || !entry["step"].is_number_integer()) continue;
    if (entry["step"] > step) break;
    kept = file.tellg();
  }
  return kept;
}

/// TensorBoard reads files in the order of their names, and never goes back to one.
std::filesystem::path next_events_file(const std::filesystem::path& folder) {
  const NumberedFiles earlier = list_numbered(folder, events_name);
  return folder / events_name(earlier.empty() ? 1 : earlier.rbegin()->first + 1);
}

}  // namespace

Json overall_metrics(const Metrics& metrics) {
  return {{"samples", metrics.samples},
          {"accuracy", metrics.accuracy},
          {"mean_class_accuracy", metrics.mean_class_accuracy},
          {"miou", metrics.miou}};
}

RunLogs::RunLogs(const std::filesystem::path& folder, std::int64_t steps,
                 std::int64_t evaluated_step)
    : folder_(folder), steps_(folder / kMetricsFile), events_(next_events_file(folder)) {
  steps_.truncate(bytes_through(folder / kMetricsFile, steps));
  if (std::filesystem::exists(folder / kEvalFile))
    evaluations_.emplace(folder / kEvalFile)
        .truncate(bytes_through(folder / kEvalFile, evaluated_step));
  events_.append(io::opening_events(steps + 1));
}

void RunLogs::add_step(const StepReport& report) {
  Json line{{"step", report.step},
            {"epoch", report.epoch},
            {"loss", report.loss},
            {"lr", report.learning_rate},
            {"seconds", report.seconds}};
  if (report.loss_scale > 0)
    line.update({{"loss_scale", report.loss_scale}, {"overflow", report.overflowed}});
  steps_.append(dump(line));
  events_.append(io::scalar_event(report.step, {{"train/loss", report.loss},
                                                {"train/lr", report.learning_rate},
                                                {"train/step_seconds", report.seconds}}));
}

void RunLogs::add_evaluation(const StepReport& after, const Metrics& metrics) {
  Json line{{"step", after.step}, {"epoch", after.epoch}};
  line.update(overall_metrics(metrics));
  if (!evaluations_) evaluations_.emplace(folder_ / kEvalFile);
  evaluations_->append(dump(line));
  events_.append(
      io::scalar_event(after.step, {{"eval/accuracy", metrics.accuracy},
                                    {"eval/mean_class_accuracy", metrics.mean_class_accuracy},
                                    {"eval/miou", metrics.miou}}));
}

void RunLogs::flush_to_disk() const {
  steps_.flush_to_disk();
  if (evaluations_) evaluations_->flush_to_disk();
  events_.flush_to_disk();
}

}  // namespace overspill::training
