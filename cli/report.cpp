#include "report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "json.hpp"
#include "metrics_report.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

Json profile_object(const ProfileSummary& profile) {
  Json stalls = Json::array();
  for (const Stall& stall : profile.worst_stalls) {
    stalls.push_back({{"layer", stall.layer},
                      {"tensor", stall.tensor},
                      {"direction", stall.for_room ? "download" : "upload"},
                      {"seconds", stall.seconds}});
  }
  return {{"steps", profile.steps},
          {"step_seconds", profile.step_seconds},
          {"compute_seconds", profile.compute_seconds},
          {"recompute_seconds", profile.recompute_seconds},
          {"stall_seconds", profile.stall_seconds},
          {"link_stall_seconds", profile.link_stall_seconds},
          {"data_stall_seconds", profile.data_stall_seconds},
          {"copy_seconds", profile.copy_seconds},
          {"hidden_copy_fraction", profile.hidden_copy_fraction},
          {"upload_bytes_per_second", profile.upload_bytes_per_second},
          {"download_bytes_per_second", profile.download_bytes_per_second},
          {"verdict", profile.verdict},
          {"advice", profile.advice},
          {"worst_stalls", stalls}};
}

}  // namespace

Json plan_object(const PlanSummary& plan) {
  Json json = Json::parse(to_json(plan));
  json.erase("layers");
  return json;
}

std::string as_json(const PlanSummary& plan, const std::vector<SweepPoint>& sweep) {
  Json json = Json::parse(to_json(plan));
  for (const SweepPoint& point : sweep) {
    json["sweep"].push_back({{"device_memory", point.budget},
                             {"plan", point.plan ? plan_object(*point.plan) : Json()}});
  }
  return dump(json);
}

std::string as_json(const Outcome& outcome) {
  return dump(
      {{"device", outcome.device},
       {"hardware", outcome.hardware},
       {"steps", outcome.steps},
       {"loss", outcome.loss},
       {"step_seconds", or_null(outcome.step_seconds)},
       {"plan", plan_object(outcome.plan)},
       {"eval", outcome.metrics ? metrics_object(*outcome.metrics, true) : Json()},
       {"best",
        outcome.best ? Json{{"step", outcome.best->step}, {"score", outcome.best->score}} : Json()},
       {"profile", outcome.profile ? profile_object(*outcome.profile) : Json()},
       {"out", outcome.folder}});
}

std::string profile_json(const Outcome& outcome) {
  Json json = profile_object(outcome.profile.value());
  json.update({{"device", outcome.device},
               {"hardware", outcome.hardware},
               {"plan", plan_object(outcome.plan)},
               {"out", outcome.folder}});
  return dump(json);
}

std::string as_json(const PreparedData& prepared) {
  Json skipped = Json::array();
  for (const SkippedFile& file : prepared.skipped)
    skipped.push_back({{"path", file.path}, {"reason", file.reason}});
  return dump({{"samples", {{"train", prepared.train_samples}, {"test", prepared.test_samples}}},
               {"classes", prepared.classes},
               {"skipped", skipped},
               {"warnings", prepared.warnings}});
}

std::string as_json(const StepReport& step) {
  return dump({{"step", step.step},
               {"epoch", step.epoch},
               {"loss", step.loss},
               {"lr", step.learning_rate},
               {"seconds", step.seconds}});
}

std::string error_json(const std::string& message) { return dump({{"error", message}}); }

std::string as_text(const Job& job, const Outcome& outcome) {
  std::string text = fmt::format("trained {} steps on {}, to a loss of {:.4f}", outcome.steps,
                                 outcome.device == "cpu"
                                     ? "the CPU"
                                     : fmt::format("{} ({})", outcome.device, outcome.hardware),
                                 outcome.loss);
  if (outcome.step_seconds)
    text += fmt::format(", at {} a step", format_duration(*outcome.step_seconds));
  text += "\n";
  if (outcome.metrics)
    text += "test " + metrics_text(*outcome.metrics, job.data.class_names, false);
  if (outcome.best && outcome.best->step != outcome.steps) {
    text += fmt::format("the best weights, from step {}, scored {:.2f}%\n", outcome.best->step,
                        100 * outcome.best->score);
  }
  return text + fmt::format("the run is in {}\n", printable(outcome.folder));
}

}  // namespace overspill::cli
