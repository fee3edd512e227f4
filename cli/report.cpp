#include "report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "units.hpp"

namespace overspill::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kRunVersion = 1;

/// File and class names need not be UTF-8, which JSON must be.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json plan_object(const PlanSummary& plan) {
  return {{"device_bytes", plan.device_bytes},
          {"host_bytes", plan.host_bytes},
          {"peak_live_bytes", plan.peak_live_bytes},
          {"in_core_bytes", plan.in_core_bytes},
          {"minimum_device_bytes", plan.minimum_device_bytes},
          {"tile", plan.tile},
          {"tasks", plan.tasks},
          {"recomputed_tasks", plan.recomputed_tasks},
          {"upload_bytes", plan.upload_bytes},
          {"download_bytes", plan.download_bytes},
          {"step_flops", plan.step_flops},
          {"predicted_seconds", plan.predicted_seconds},
          {"recompute_seconds", plan.recompute_seconds},
          {"copy_delay_seconds", plan.copy_delay_seconds},
          {"costs", plan.costs},
          {"in_core_seconds", plan.in_core_seconds},
          {"lower_bound_seconds", plan.lower_bound_seconds},
          {"planning_seconds", plan.planning_seconds}};
}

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

std::string percent(double fraction) { return fmt::format("{:.2f}%", 100 * fraction); }

}  // namespace

std::string as_json(const PlanSummary& plan, const std::vector<SweepPoint>& sweep) {
  Json json = plan_object(plan);
  for (const LayerPlan& layer : plan.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"kept_bytes", layer.kept_bytes},
                              {"offloaded_bytes", layer.offloaded_bytes},
                              {"recomputed_bytes", layer.recomputed_bytes},
                              {"streamed_state_bytes", layer.streamed_state_bytes}});
  }
  for (const SweepPoint& point : sweep) {
    json["sweep"].push_back({{"device_memory", point.budget},
                             {"plan", point.plan ? plan_object(*point.plan) : Json()}});
  }
  return dump(json);
}

std::string as_json(const Outcome& outcome) {
  Json metrics;
  if (outcome.metrics) {
    metrics = {{"samples", outcome.metrics->samples},
               {"accuracy", outcome.metrics->accuracy},
               {"mean_class_accuracy", outcome.metrics->mean_class_accuracy},
               {"miou", outcome.metrics->miou}};
  }
  return dump({{"device", outcome.device},
               {"hardware", outcome.hardware},
               {"steps", outcome.steps},
               {"loss", outcome.loss},
               {"step_seconds", or_null(outcome.step_seconds)},
               {"plan", plan_object(outcome.plan)},
               {"eval", metrics},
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

std::string settings_json(const Arguments& arguments, const Job& job, const Trainer& trainer) {
  const TrainerOptions& options = job.trainer;
  return dump({{"version", kRunVersion},
               {"model", job.model_name},
               {"input_shape", job.model_options.sample_shape},
               {"classes", job.data.classes},
               {"class_names", job.data.class_names},
               {"mean", job.data.mean},
               {"std", job.data.deviation},
               {"k", job.model_options.k},
               {"dropout", job.model_options.dropout},
               {"init", options.initial_weights.string()},
               {"data", std::filesystem::absolute(arguments.data).string()},
               {"points", or_null(arguments.data_options.points)},
               {"test_area", or_null(arguments.data_options.test_area)},
               {"batch_size", options.batch_size},
               {"drop_last", job.fit.drop_last},
               {"shuffle", job.fit.shuffle},
               {"augment", job.fit.augmentation != Augmentation::none},
               {"steps", job.fit.steps},
               {"optimizer", name_of(options.optimizer)},
               {"lr", job.fit.learning_rate},
               {"momentum", options.momentum},
               {"weight_decay", options.weight_decay},
               {"schedule", name_of(job.fit.schedule)},
               {"min_lr", job.fit.min_learning_rate},
               {"step_size", job.fit.step_epochs},
               {"gamma", job.fit.gamma},
               {"label_smoothing", options.label_smoothing},
               {"seed", options.seed},
               {"precision", name_of(options.precision)},
               {"device", trainer.device()},
               {"hardware", trainer.hardware()},
               {"device_memory", or_null(options.device_memory)},
               {"host_memory", or_null(options.host_memory)},
               {"tile", trainer.plan().tile},
               {"strategy", name_of(options.strategy)}},
              2);
}

std::string as_text(const Job& job, const Outcome& outcome) {
  std::string text = fmt::format("trained {} steps on {}, to a loss of {:.4f}", outcome.steps,
                                 outcome.device == "cpu"
                                     ? "the CPU"
                                     : fmt::format("{} ({})", outcome.device, outcome.hardware),
                                 outcome.loss);
  if (outcome.step_seconds)
    text += fmt::format(", at {} a step", format_duration(*outcome.step_seconds));
  text += "\n";
  if (const auto& metrics = outcome.metrics) {
    text += fmt::format("test accuracy {}, mean class accuracy {}, mIoU {}, on {} samples\n",
                        percent(metrics->accuracy), percent(metrics->mean_class_accuracy),
                        percent(metrics->miou), metrics->samples);
    constexpr std::size_t kMostListed = 50;
    const std::size_t listed =
        metrics->class_iou.size() <= kMostListed ? metrics->class_iou.size() : 0;
    for (std::size_t c = 0; c < listed; ++c) {
      const auto& iou = metrics->class_iou[c];
      text += fmt::format(
          "  IoU {:>7}  {}\n", iou ? percent(*iou) : "n/a",
          job.data.class_names.empty() ? std::to_string(c) : printable(job.data.class_names[c]));
    }
  }
  return text + fmt::format("the run is in {}\n", printable(outcome.folder));
}

}  // namespace overspill::cli
