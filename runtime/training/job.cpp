#include "training/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "io/names.hpp"
#include "io/safetensors.hpp"
#include "overspill/import.hpp"
#include "training/recipes.hpp"
#include "training/shares.hpp"
#include "training/stored_samples.hpp"

namespace overspill::training {
namespace {

const Recipe& require_recipe(const std::string& model) {
  if (const Recipe* recipe = find_recipe(model)) return *recipe;
  Words names;
  for (const Recipe& recipe : kRecipes) names.emplace_back(recipe.model);
  throw std::invalid_argument(
      fmt::format("--model: there is no file '{}', and no such model among {}{}", model,
                  fmt::join(names, ", "), io::did_you_mean(model, names)));
}

std::filesystem::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != 0) return std::filesystem::path(cache) / "overspill";
  return home != nullptr ? std::filesystem::path(home) / ".cache/overspill" : "";
}

/// The rows of the last layer in a weights file, or nothing if it has none of the usual names.
std::optional<std::int64_t> classes_in(const std::filesystem::path& weights) {
  for (const auto& [name, shape] : io::SafetensorsReader(weights).shapes()) {
    for (const char* head : {".fc", ".classifier.6", ".linear3", ".conv9"}) {
      if (("." + name).ends_with(std::string(head) + ".weight") &&
          !name.starts_with(io::kOwnPrefix) && !shape.empty())
        return shape[0];
    }
  }
  return std::nullopt;
}

DataOptions data_options(const RunConfig& config) {
  DataOptions options = config.data_options;
  options.count_labels = config.balances_classes() || !config.trainer.class_weights.empty();
  if (!config.only_evaluates()) return options;
  options.use =
      config.purpose == Purpose::eval ? DataOptions::Use::evaluate : DataOptions::Use::predict;
  if (!options.classes) options.classes = classes_in(config.trainer.initial_weights);
  return options;
}

void open_samples(Job& job, const RunConfig& config, const Recipe& defaults) {
  const DataOptions options = data_options(config);
  Shape& shape = job.model_options.sample_shape;
  if (config.input_shape) {
    shape = *config.input_shape;
    if (options.points > shape[0]) {
      throw std::invalid_argument(fmt::format("--points: --input-shape has only {}", shape[0]));
    }
    shape[0] = options.points.value_or(shape[0]);
    job.data.classes = options.classes.value_or(defaults.usual_classes);
    job.data.ignored_label = options.ignored_value;
    return;
  }
  if (config.data.empty()) throw std::invalid_argument("--data or --input-shape is required");
  job.data = open_data(config.data, options);
  job.warnings = job.data.warnings;
  shape = job.data.train->sample_shape();
  if (job.data.mean.empty() && config.run.empty() &&
      !(options.mean.empty() && options.deviation.empty()))
    job.warnings.emplace_back("--mean and --std are ignored, since the data is not 8-bit");
}

/// PyTorch's habit is channels first, and a model can be built for that mistake. Empty if all is
/// well.
std::string layout_doubt(const Shape& shape, const Recipe& defaults) {
  const std::size_t axes = defaults.takes_clouds ? 2 : 3;
  if (shape.size() < axes) return {};
  const std::int64_t first = shape[shape.size() - axes];
  if (first > (defaults.takes_clouds ? 9 : 4) || shape.back() <= std::max<std::int64_t>(first, 9))
    return {};
  return fmt::format(" ({} is read as {} channels, since they come last; is it channels-first?)",
                     fmt::join(shape, " x "), shape.back());
}

/// Whether labels are needed, and a sample has another count of them than the model takes.
bool has_other_labels(const Job& job, const RunConfig& config) {
  return config.purpose != Purpose::predict && job.data.train &&
         job.data.train->labels_per_sample() != job.labels_per_sample;
}

/// Names the data's other keys whose labels would fit the model. Empty if there is none.
std::string label_key_advice(const Job& job) {
  std::vector<std::string> keys;
  for (const auto& [key, count] :
       dynamic_cast<StoredSamples&>(*job.data.train).split().other_label_keys()) {
    if (count == job.labels_per_sample) keys.push_back(key);
  }
  return keys.empty() ? ""
                      : fmt::format(". --label-key names others, and these would fit: {}",
                                    fmt::join(keys, ", "));
}

Recipe load_builtin(Job& job, const RunConfig& config) {
  const Recipe& recipe = require_recipe(config.model);
  if (config.data_options.points && !recipe.takes_clouds)
    throw std::invalid_argument(fmt::format("--points: {} does not take clouds", recipe.model));
  open_samples(job, config, recipe);
  if (config.dropout.value_or(0) != 0 && !recipe.has_dropout) {
    throw std::invalid_argument(fmt::format("--dropout: {} has no dropout", recipe.model));
  }
  if (config.k && !recipe.takes_clouds) {
    throw std::invalid_argument(fmt::format("--k: {} finds no neighbours", recipe.model));
  }
  BuiltinOptions& options = job.model_options;
  options.classes = job.data.classes;
  options.dropout = config.dropout.value_or(recipe.has_dropout ? options.dropout : 0);
  options.k = config.k.value_or(options.k);
  const std::string source = config.input_shape ? "--input-shape" : config.data;
  const std::string doubt = layout_doubt(options.sample_shape, recipe);
  if (!doubt.empty()) job.warnings.push_back(source + doubt);
  if (options.classes == 1)
    job.warnings.emplace_back("there is only one class, so nothing can be learnt");
  try {
    job.model = builtin_model(job.model_name, options);
  } catch (const std::invalid_argument& problem) {
    throw std::invalid_argument(source + ": " + problem.what() + doubt);
  }
  job.labels_per_sample = recipe.labels_points ? options.sample_shape[0] : 1;
  if (has_other_labels(job, config)) {
    throw std::invalid_argument(
        fmt::format("{}: {} needs a label for each {}, but the data has one for each {}{}", source,
                    recipe.model, recipe.labels_points ? "point" : "sample",
                    recipe.labels_points ? "cloud" : "point", label_key_advice(job)));
  }
  return recipe;
}

/// A file has no recipe, so it gets cautious defaults.
Recipe load_model_file(Job& job, RunConfig config) {
  const ModelFile file = read_model(config.model);
  const auto require = [&](bool holds, const char* flag, const std::string& fact) {
    if (!holds)
      throw std::invalid_argument(
          fmt::format("{}: {} was exported with {}", flag, config.model, fact));
  };
  std::optional<std::int64_t>& classes = config.data_options.classes;
  require(classes.value_or(file.classes) == file.classes, "--classes",
          fmt::format("{} classes", file.classes));
  require(!config.k, "--k", "its own neighbours, if it has any");
  require(!config.dropout || (*config.dropout == 0 && !file.has_dropout), "--dropout",
          file.has_dropout ? "its own dropout" : "no dropout");
  classes = file.classes;
  if (config.data.empty() && !config.input_shape) config.input_shape = file.sample_shape;

  const Recipe defaults{"", 32, 10, 0.01, 0, file.classes, Augmentation::none, file.has_batch_norm};
  open_samples(job, config, defaults);
  job.model = read_model(config.model, job.model_options.sample_shape).model;
  job.model_options.dropout = 0;
  job.file_fingerprint = file.fingerprint;
  if (job.trainer.initial_weights.empty()) job.trainer.initial_weights = config.model;
  job.labels_per_sample = file.labels_per_sample;
  if (!has_other_labels(job, config)) return defaults;
  throw std::invalid_argument(fmt::format(
      "--data: {} was exported with {} labels a sample, with the classes on axis 1 of its output, "
      "but the data has {}{}",
      config.model, file.labels_per_sample, job.data.train->labels_per_sample(),
      label_key_advice(job)));
}

/// As in scikit-learn, each class that occurs gets the same total weight.
std::vector<float> balancing_weights(const DataSet& data) {
  std::vector<float> weights(data.classes, 1);
  const std::vector<std::int64_t>& counts = data.label_counts;
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  const auto present =
      std::count_if(counts.begin(), counts.end(), [](std::int64_t count) { return count > 0; });
  for (std::size_t c = 0; c < counts.size(); ++c)
    weights[c] =
        counts[c] > 0 ? static_cast<float>(total / static_cast<double>(present * counts[c])) : 0;
  return weights;
}

void set_optimizer(Job& job, const RunConfig& config, const Recipe& defaults) {
  TrainerOptions& trainer = job.trainer;
  const bool sgd = trainer.optimizer == Optimizer::sgd;
  if (!sgd && config.momentum) job.warnings.emplace_back("--momentum is SGD's, so it is ignored");
  trainer.momentum = sgd ? config.momentum.value_or(0.9) : 0;
  trainer.weight_decay = config.weight_decay.value_or(
      trainer.optimizer == Optimizer::adamw ? 0.01 : defaults.weight_decay);
  // DGCNN's smoothing gives the true class 0.8.
  const auto classes = static_cast<double>(job.data.classes);
  trainer.label_smoothing = config.label_smoothing.value_or(
      defaults.takes_clouds && classes > 1 ? 0.2 * classes / (classes - 1) : 0);
  if (config.balances_classes()) trainer.class_weights = balancing_weights(job.data);
  const std::vector<std::int64_t>& counts = job.data.label_counts;
  if (!counts.empty() && trainer.class_weights.size() == counts.size() &&
      std::inner_product(counts.begin(), counts.end(), trainer.class_weights.begin(), 0.0) == 0)
    throw std::invalid_argument(
        "--class-weights: every training label has a weight of 0, so nothing can be learnt");
  if (trainer.initial_weights.empty() && !trainer.frozen.empty() &&
      config.purpose == Purpose::train)
    job.warnings.emplace_back("without --init, the layers of --freeze keep their random weights");
  job.fit.learning_rate = config.learning_rate.value_or(sgd ? defaults.sgd_rate : 1e-3);
}

void set_schedule(Job& job, const RunConfig& config) {
  FitOptions& fit = job.fit;
  fit.min_learning_rate = config.min_learning_rate.value_or(fit.learning_rate / 100);
  if (fit.schedule != Schedule::step && (config.has("--step-size") || config.has("--gamma"))) {
    job.warnings.emplace_back("--step-size and --gamma are ignored without --schedule step");
  }
  if (fit.schedule != Schedule::cosine && config.min_learning_rate) {
    job.warnings.emplace_back("--min-lr is ignored without --schedule cosine");
  } else if (fit.min_learning_rate > fit.learning_rate) {
    job.warnings.emplace_back("--min-lr is above --lr, so the rate will rise");
  }
}

void set_batches(Job& job, const RunConfig& config, const Recipe& defaults) {
  std::int64_t& batch = job.trainer.batch_size;
  batch = config.batch_size.value_or(defaults.batch_size);
  if (config.augments && !config.input_shape) job.fit.augmentation = defaults.augmentation;
  if (!job.data.train) return;

  const std::int64_t samples = job.data.train->size();
  // A plan is a question about the batch that was asked for, however few samples are at hand.
  if (samples < batch && config.purpose == Purpose::plan) return;
  if (samples < batch) {
    job.warnings.push_back(fmt::format(
        "there are only {0} training samples, so a batch is {0}, not {1}", samples, batch));
    batch = samples;
  }
  if (const auto group = job.trainer.batch_norm_group;
      group && job.trainer.ranks && (batch - 1) / *group + 1 < job.trainer.ranks->count) {
    job.warnings.push_back(
        fmt::format("--bn-group: a batch has fewer groups of {} than there are ranks, so each "
                    "rank's share is a smaller group",
                    *group));
  }
  const std::int64_t rest = samples % batch;
  job.fit.drop_last = defaults.takes_clouds ||
                      (Shares(job.trainer).leave_one_alone(rest) && defaults.has_batch_norm);
  if (rest > 0 && job.fit.drop_last) {
    job.warnings.push_back(fmt::format(
        "each epoch leaves out its last batch, of {}, {}", rest,
        defaults.takes_clouds ? "as DGCNN's recipe does" : "since BatchNorm needs more samples"));
  }
  const bool short_batch = rest > 0 && !job.fit.drop_last;
  const std::int64_t steps_per_epoch = job.steps_per_epoch =
      samples / batch + (short_batch ? 1 : 0);
  job.fit.steps = config.steps.value_or(config.epochs.value_or(defaults.epochs) * steps_per_epoch);
  job.epochs = (job.fit.steps + steps_per_epoch - 1) / steps_per_epoch;
  if (short_batch && job.fit.steps >= steps_per_epoch) job.trainer.last_batch_size = rest;
  if (config.warmup_epochs)
    job.fit.warmup_steps =
        std::llround(*config.warmup_epochs * static_cast<double>(steps_per_epoch));
  if (job.fit.warmup_steps > job.fit.steps && config.purpose == Purpose::train)
    job.warnings.push_back(
        fmt::format("the run ends before its {} steps of warm-up do", job.fit.warmup_steps));
}

void set_evaluation(Job& job, const RunConfig& config, const Recipe& defaults) {
  if (config.test_split.value_or(false) && !job.data.test)
    throw std::invalid_argument(fmt::format(
        "--split: {} has only one split; leave the flag out to take all of it", config.data));
  job.evaluated = job.data.test && config.test_split.value_or(true) ? job.data.test.get()
                                                                    : job.data.train.get();
  job.trainer.batch_size =
      std::min(config.batch_size.value_or(defaults.batch_size), job.evaluated->size());
  if (job.trainer.ranks)
    job.trainer.batch_size =
        std::max<std::int64_t>(job.trainer.batch_size, job.trainer.ranks->count);
  job.trainer.evaluation_only = true;
}

}  // namespace

bool is_model_file(const std::string& model) {
  std::error_code absent;
  return find_recipe(model) == nullptr && std::filesystem::exists(model, absent);
}

Job make_job(const RunConfig& config) {
  Job job{.model_name = config.model, .trainer = config.trainer, .fit = config.fit};
  if (config.measures_costs) job.trainer.cost_cache = cache_folder();
  const Recipe defaults =
      is_model_file(config.model) ? load_model_file(job, config) : load_builtin(job, config);
  job.trainer.ignored_label = job.data.ignored_label;
  if (config.only_evaluates()) {
    set_evaluation(job, config, defaults);
    return job;
  }
  set_optimizer(job, config, defaults);
  set_schedule(job, config);
  set_batches(job, config, defaults);
  return job;
}

}  // namespace overspill::training
