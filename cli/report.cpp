#include "report.hpp"

#include <fmt/format.h>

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
          {"collective_seconds", profile.collective_seconds},
          {"hidden_collective_fraction", profile.hidden_collective_fraction},
          {"collective_stall_seconds", profile.collective_stall_seconds},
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

std::string as_json(const Run& run, const RunResult& result,
                    const std::optional<ProfileSummary>& profile) {
  const std::optional<Best>& best = result.best;
  return dump({{"device", run.trainer.device()},
               {"hardware", run.trainer.hardware()},
               {"steps", run.state.last.step},
               {"loss", run.state.last.loss},
               {"step_seconds", or_null(result.step_seconds)},
               {"plan", plan_object(run.trainer.plan())},
               {"eval", result.metrics ? metrics_object(*result.metrics) : Json()},
               {"best", best ? Json{{"step", best->step}, {"score", best->score}} : Json()},
               {"profile", profile ? profile_object(*profile) : Json()},
               {"out", run.folder.path().string()}});
}

std::string profile_json(const ProfileSummary& profile, const Trainer& trainer,
                         const std::string& folder) {
  Json json = profile_object(profile);
  json.update({{"device", trainer.device()},
               {"hardware", trainer.hardware()},
               {"plan", plan_object(trainer.plan())},
               {"out", folder}});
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

std::string error_json(const std::string& message) { return dump({{"error", message}}); }

std::string as_text(const Run& run, const RunResult& result) {
  const StepReport& last = run.state.last;
  const std::string device = run.trainer.device();
  std::string text = fmt::format(
      "trained {} steps on {}, to a loss of {:.4f}", last.step,
      device == "cpu" ? "the CPU" : fmt::format("{} ({})", device, run.trainer.hardware()),
      last.loss);
  if (run.trainer.plan().ranks > 1) text += fmt::format(", on {} ranks", run.trainer.plan().ranks);
  if (result.step_seconds)
    text += fmt::format(", at {} a step", format_duration(*result.step_seconds));
  text += "\n";
  if (result.metrics)
    text += "test " + metrics_text(*result.metrics, run.job.data.class_names, false);
  if (result.best && result.best->step != last.step) {
    text += fmt::format("the best weights, from step {}, scored {:.2f}%\n", result.best->step,
                        100 * result.best->score);
  }
  return text + fmt::format("the run is in {}\n", printable(run.folder.path()));
}

}  // namespace overspill::cli
