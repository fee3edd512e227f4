#include "training/run_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "training/run_files.hpp"

namespace overspill::training {
namespace {

namespace fs = std::filesystem;

constexpr int kRunVersion = 2;
/// Only a run in slabs has it, so that an earlier release still opens the others.
constexpr int kSlabsVersion = 3;
constexpr int kRanksVersion = 4;  ///< Likewise, for a run on several ranks.

/// With paths that hold from any folder, and without the switches that were turned off.
Words flags_to_store(const RunConfig& config) {
  Words stored;
  for (const std::string& flag : config.flags) {
    const std::string name = flag_name(flag);
    if (name.starts_with("--no-") && flag != name) continue;
    // A resumed run has as many ranks as it is started with.
    if (name == "--device" && config.trainer.ranks && flag != "--device=cpu") continue;
    const bool is_path =
        name == "--data" || name == "--init" || (name == "--model" && is_model_file(config.model));
    stored.push_back(is_path ? name + "=" + fs::absolute(flag.substr(name.size() + 1)).string()
                             : flag);
  }
  return stored;
}

template <class Value>
void take_default(std::optional<Value>& option, const Json& stored) {
  if (!option && !stored.is_null()) option = stored.get<Value>();
}

void take_run_defaults(RunConfig& config, const Json& settings) {
  DataOptions& data = config.data_options;
  if (config.model.empty()) config.model = settings.at("model");
  // An exported model is in its run's weights too, so the file that it came from may be gone.
  if (config.model.starts_with("exported ")) config.model = fs::path(config.run) / kWeightsFile;
  if (config.data.empty()) config.data = settings.at("data");
  if (config.model.starts_with("dgcnn")) take_default(config.k, settings.at("k"));
  take_default(config.batch_size, settings.at("batch_size"));
  take_default(data.classes, settings.at("classes"));
  take_default(data.points, settings.at("points"));
  if (const std::string precision = settings.at("precision");
      !config.has("--precision") && precision.ends_with("16"))
    config.set("--precision=" + precision);
  if (!config.has("--data-key")) data.data_key = settings.at("data_key");
  if (!config.has("--label-key")) data.label_key = settings.at("label_key");
  take_default(data.ignored_value, settings.at("ignore_label"));
  config = with_ignored_class(config, settings);
  std::error_code absent;
  const fs::path path = config.data;
  // Other data needs the area only if it has no split of its own.
  if (fs::equivalent(path, settings.at("data").get<std::string>(), absent) ||
      (fs::exists(path / "room_filelist.txt", absent) &&
       !fs::exists(path / "train_files.txt", absent))) {
    take_default(data.test_area, settings.at("test_area"));
  }
  if (data.mean.empty()) settings.at("mean").get_to(data.mean);
  if (data.deviation.empty()) settings.at("std").get_to(data.deviation);
  if (data.classes == settings.at("classes").get<std::int64_t>())
    settings.at("class_names").get_to(data.class_names);
}

}  // namespace

Json run_settings(const RunConfig& config, const Job& job) {
  const TrainerOptions& options = job.trainer;
  return {{"version", kRunVersion},
          {"model", job.file_fingerprint ? fmt::format("exported {:08x}", *job.file_fingerprint)
                                         : job.model_name},
          {"input_shape", job.model_options.sample_shape},
          {"classes", job.data.classes},
          {"class_names", job.data.class_names},
          {"mean", job.data.mean},
          {"std", job.data.deviation},
          {"k", job.model_options.k},
          {"dropout", job.model_options.dropout},
          {"init", config.trainer.initial_weights.empty()
                       ? ""
                       : fs::absolute(config.trainer.initial_weights).string()},
          {"reinit", options.redrawn},
          {"freeze", options.frozen},
          {"freeze_bn", options.frozen_statistics},
          {"bn_group", or_null(options.batch_norm_group)},
          {"data", config.data.empty() ? "" : fs::absolute(config.data).string()},
          {"data_key", config.data_options.data_key},
          {"label_key", config.data_options.label_key},
          {"samples", job.data.train->size()},
          {"fingerprint", fmt::format("{:016x}", job.data.train->fingerprint())},
          {"points", or_null(config.data_options.points)},
          {"test_area", or_null(config.data_options.test_area)},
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
          {"warmup_steps", job.fit.warmup_steps},
          {"clip_grad_norm", or_null(options.clip_gradient_norm)},
          {"class_weights", options.class_weights},
          {"ignore_label", or_null(config.data_options.ignored_value)},
          {"ignored_class", or_null(options.ignored_label)},
          {"label_smoothing", options.label_smoothing},
          {"seed", options.seed},
          {"precision", name_of(options.precision)},
          {"deterministic", options.deterministic},
          {"flags", flags_to_store(config)}};
}

Json with_machine_settings(Json settings, const Job& job, const Trainer& trainer) {
  settings.update({{"device", trainer.device()},
                   {"hardware", trainer.hardware()},
                   {"device_memory", or_null(job.trainer.device_memory)},
                   {"host_memory", or_null(job.trainer.host_memory)},
                   {"tile", trainer.plan().tile},
                   {"strategy", name_of(job.trainer.strategy)}});
  if (trainer.plan().slabs > 1)
    settings.update({{"version", kSlabsVersion}, {"slabs", trainer.plan().slabs}});
  if (trainer.plan().ranks > 1)
    settings.update({{"version", kRanksVersion}, {"ranks", trainer.plan().ranks}});
  return settings;
}

Json upgraded(Json settings) {
  // Version 1 took --ignore-label for a stored label, whatever its class.
  settings.emplace("ignored_class", settings.value("ignore_label", Json()));
  settings.emplace("data_key", "data");
  settings.emplace("label_key", "label");
  settings.emplace("deterministic", true);
  return settings;
}

Json read_settings(const fs::path& folder) {
  const fs::path path = folder / kSettingsFile;
  Json settings = io::read_checked_json(path);
  if (!settings["version"].is_number_integer() || !settings["flags"].is_array() ||
      !std::all_of(settings["flags"].begin(), settings["flags"].end(),
                   [](const Json& flag) { return flag.is_string(); })) {
    throw std::invalid_argument(path.string() + ": it is damaged, or is not a run's settings");
  }
  if (settings["version"] > kRanksVersion)
    throw std::runtime_error(path.string() + ": it was written by a later release of Overspill");
  return upgraded(std::move(settings));
}

RunConfig with_ignored_class(RunConfig config, const Json& settings) {
  DataOptions& data = config.data_options;
  if (or_null(data.ignored_value) == settings.at("ignore_label"))
    take_default(data.ignored_label, settings.at("ignored_class"));
  return config;
}

RunConfig with_stored_flags(const RunConfig& given, const Notify& notify) {
  if (!given.resume) return given;
  if (given.out.empty())
    throw std::invalid_argument("--resume needs --out, to name the run's folder");
  // A whole command says which machine it is for, and starts a run that has no checkpoint afresh.
  const bool whole = !given.model.empty();
  if (whole && list_checkpoints(given.out).empty()) return given;
  const std::set<std::string> machine{"--device", "--device-memory", "--host-memory", "--strategy",
                                      "--link-bandwidth"};
  Words stored;
  try {
    read_settings(given.out)["flags"].get_to(stored);
  } catch (const std::invalid_argument& problem) {
    if (!whole)
      throw std::invalid_argument(
          fmt::format("--resume: {}; give the run's own flags, from --model on", problem.what()));
    notify({fmt::format("warning: {}; only the flags given now count", problem.what())});
  }
  RunConfig config = given;
  for (const std::string& flag : stored) {
    const std::string name = flag_name(flag);
    if (!is_overridden(name, given.flags) && !(whole && machine.contains(name))) config.set(flag);
  }
  return config;
}

std::vector<std::string> compare_settings(const Json& saved, const Json& now) {
  const bool holds_bytes = saved.value("version", 1) > 1;
  const auto differs = [&](const char* key) {
    return saved.value(key, Json()) != (holds_bytes ? now.at(key) : io::as_shown(now.at(key)));
  };
  const auto change = [&](const char* key) {
    std::string flag = key;
    std::replace(flag.begin(), flag.end(), '_', '-');
    if (flag == "shuffle" || flag == "augment" || flag == "deterministic")
      return fmt::format("the run was started {} --no-{}", now.at(key) == true ? "with" : "without",
                         flag);
    return fmt::format(
        "{} is {:.200} now, but was {:.200}", flag == "steps" ? "the count of steps" : "--" + flag,
        io::as_shown(now.at(key)).dump(), io::as_shown(saved.value(key, Json())).dump());
  };
  const auto require_same = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (differs(key))
        throw std::invalid_argument(fmt::format(
            "--resume: {}; to change that, start a new run from this one's weights, with --init",
            change(key)));
    }
  };
  require_same({"model", "points", "test_area", "ignore_label", "data_key", "label_key"});
  if (differs("fingerprint") || differs("class_names")) {
    throw std::invalid_argument(fmt::format(
        "--resume: the training data in {} has changed since the checkpoint: {}. Restore it, or "
        "start a new run from this one's weights, with --init",
        now.at("data").get<std::string>(),
        differs("samples") ? fmt::format("it has {} samples, and had {}", now.at("samples").dump(),
                                         saved.value("samples", Json()).dump())
        : differs("fingerprint") ? "its files have other content"
                                 : "its classes have other names"));
  }
  require_same({"classes", "mean", "std", "k", "batch_size", "shuffle", "augment", "seed",
                "optimizer", "freeze", "bn_group"});
  if ((saved.value("momentum", 0.0) > 0) != (now.at("momentum") > 0)) require_same({"momentum"});
  std::vector<std::string> warnings;
  for (const char* key :
       {"steps", "lr", "momentum", "weight_decay", "schedule", "min_lr", "step_size", "gamma",
        "warmup_steps", "clip_grad_norm", "class_weights", "label_smoothing", "dropout",
        "freeze_bn", "precision", "deterministic"}) {
    if (differs(key) && !(std::string_view(key) == "min_lr" && differs("lr")))
      warnings.push_back(change(key) + "; the run goes on under the new value");
  }
  if (differs("init") || differs("reinit"))
    warnings.emplace_back(
        "--init and --reinit are ignored, since the weights are the checkpoint's; a new run needs "
        "another --out");
  return warnings;
}

RunConfig with_run_defaults(RunConfig config) {
  if (config.run.empty()) return config;
  const fs::path folder = config.run;
  try {
    take_run_defaults(config, read_settings(folder));
  } catch (const Json::exception& problem) {
    throw std::invalid_argument(
        fmt::format("{}: it is damaged ({})", (folder / kSettingsFile).string(), problem.what()));
  }
  fs::path& weights = config.trainer.initial_weights;
  if (!weights.empty()) return config;
  weights = folder / (config.best ? kBestFile : kWeightsFile);
  if (!fs::exists(weights)) {
    throw std::invalid_argument(
        fmt::format("--run: {} has no {}: {}", folder.string(), weights.filename().string(),
                    config.best ? "that is saved when the run is evaluated on a test split"
                                : "it has not saved a checkpoint yet"));
  }
  return config;
}

}  // namespace overspill::training
