#include "job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "io/names.hpp"
#include "io/safetensors.hpp"
#include "random_samples.hpp"
#include "training/stored_samples.hpp"

namespace overspill::cli {
namespace {

constexpr std::string_view kFromFile = "a model file";

/// A model's published recipe. docs/commands.md has the same table.
struct Recipe {
  const char* model;
  std::int64_t batch_size;
  std::int64_t epochs;
  double sgd_rate;
  double weight_decay;
  std::int64_t usual_classes;  ///< For a plan that has no data to tell.
  bool has_batch_norm = true;
  bool has_dropout = false;
  bool takes_clouds = false;
  bool labels_points = false;

  /// Text and digits must not be mirrored.
  [[nodiscard]] Augmentation augmentation() const {
    if (takes_clouds)
      return labels_points ? Augmentation::shuffle_points : Augmentation::deform_points;
    return std::string_view(model) == "convnet" || model == kFromFile ? Augmentation::none
                                                                      : Augmentation::crop_and_flip;
  }
};

constexpr std::array kRecipes{
    Recipe{"convnet", 256, 10, 0.05, 0, 10},
    Recipe{"resnet18", 256, 90, 0.1, 1e-4, 1000},
    Recipe{"resnet50", 256, 90, 0.1, 1e-4, 1000},
    Recipe{"tsn-resnet50", 32, 50, 0.01, 1e-4, 400},
    Recipe{"vgg16", 256, 90, 0.01, 5e-4, 1000, false, true},
    Recipe{"dgcnn-cls", 32, 250, 0.1, 1e-4, 40, true, true, true},
    Recipe{"dgcnn-seg", 24, 100, 0.1, 1e-4, 13, true, true, true, true},
};

const Recipe& recipe_for(const std::string& model) {
  std::vector<std::string> names;
  for (const Recipe& recipe : kRecipes) {
    if (model == recipe.model) return recipe;
    names.emplace_back(recipe.model);
  }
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

DataOptions data_options(const Arguments& arguments) {
  DataOptions options = arguments.data_options;
  options.count_labels = arguments.balances_classes || !arguments.trainer.class_weights.empty();
  options.data_key = arguments.data_key.value_or(options.data_key);
  options.label_key = arguments.label_key.value_or(options.label_key);
  if (!arguments.only_evaluates()) return options;
  options.use =
      arguments.command == Command::eval ? DataOptions::Use::evaluate : DataOptions::Use::predict;
  if (!options.classes) options.classes = classes_in(arguments.trainer.initial_weights);
  return options;
}

/// `labels` is the count for each made-up sample, unless the recipe labels points.
void open_samples(Job& job, const Arguments& arguments, const Recipe& recipe, std::int64_t labels) {
  const DataOptions& options = job.data_options = data_options(arguments);
  Shape& shape = job.model_options.sample_shape;
  if (arguments.input_shape) {
    shape = *arguments.input_shape;
    if (options.points > shape[0]) {
      throw std::invalid_argument(fmt::format("--points: --input-shape has only {}", shape[0]));
    }
    shape[0] = options.points.value_or(shape[0]);
    job.data.classes = options.classes.value_or(recipe.usual_classes);
    job.data.ignored_label = options.ignored_value;
    if (arguments.command == Command::profile) {
      job.data.train = std::make_unique<RandomSamples>(
          arguments.batch_size.value_or(recipe.batch_size), shape,
          recipe.labels_points ? shape[0] : labels, job.data.classes);
    }
    return;
  }
  if (arguments.data.empty()) throw std::invalid_argument("--data or --input-shape is required");
  job.data = open_data(arguments.data, options);
  job.warnings = job.data.warnings;
  shape = job.data.train->sample_shape();
  if (job.data.mean.empty() && arguments.run.empty() &&
      !(options.mean.empty() && options.deviation.empty()))
    job.warnings.emplace_back("--mean and --std are ignored, since the data is not 8-bit");
}

/// PyTorch's habit is channels first, and a model can be built for that mistake. Empty if all is
/// well.
std::string layout_doubt(const Shape& shape, const Recipe& recipe) {
  const std::size_t axes = recipe.takes_clouds ? 2 : 3;
  if (shape.size() < axes) return {};
  const std::int64_t first = shape[shape.size() - axes];
  if (first > (recipe.takes_clouds ? 9 : 4) || shape.back() <= std::max<std::int64_t>(first, 9))
    return {};
  return fmt::format(" ({} is read as {} channels, since they come last; is it channels-first?)",
                     fmt::join(shape, " x "), shape.back());
}

/// Names the data's other keys that have so many labels a sample. Empty if there is none.
std::string label_key_advice(const DataSet& data, std::int64_t labels) {
  if (data.train->labels_per_sample() == labels) return {};
  std::vector<std::string> keys;
  for (const auto& [key, count] :
       dynamic_cast<training::StoredSamples&>(*data.train).split().other_label_keys()) {
    if (count == labels) keys.push_back(key);
  }
  return keys.empty() ? ""
                      : fmt::format(". --label-key names others, and these would fit: {}",
                                    fmt::join(keys, ", "));
}

void build_model(Job& job, const Arguments& arguments, const Recipe& recipe) {
  if (arguments.dropout.value_or(0) != 0 && !recipe.has_dropout) {
    throw std::invalid_argument(fmt::format("--dropout: {} has no dropout", recipe.model));
  }
  if (arguments.k && !recipe.takes_clouds) {
    throw std::invalid_argument(fmt::format("--k: {} finds no neighbours", recipe.model));
  }
  BuiltinOptions& options = job.model_options;
  options.classes = job.data.classes;
  options.dropout = arguments.dropout.value_or(recipe.has_dropout ? options.dropout : 0);
  options.k = arguments.k.value_or(options.k);
  const std::string source = arguments.input_shape ? "--input-shape" : arguments.data;
  const std::string doubt = layout_doubt(options.sample_shape, recipe);
  if (!doubt.empty()) job.warnings.push_back(source + doubt);
  if (options.classes == 1)
    job.warnings.emplace_back("there is only one class, so nothing can be learnt");
  try {
    job.model = builtin_model(job.model_name, options);
  } catch (const std::invalid_argument& problem) {
    throw std::invalid_argument(source + ": " + problem.what() + doubt);
  }
  const std::int64_t labels = recipe.labels_points ? options.sample_shape[0] : 1;
  if (arguments.command != Command::predict && job.data.train &&
      job.data.train->labels_per_sample() != labels) {
    throw std::invalid_argument(
        fmt::format("{}: {} needs a label for each {}, but the data has one for each {}{}", source,
                    recipe.model, recipe.labels_points ? "point" : "sample",
                    recipe.labels_points ? "cloud" : "point", label_key_advice(job.data, labels)));
  }
}

Recipe load_builtin(Job& job, const Arguments& arguments) {
  const Recipe& recipe = recipe_for(arguments.model);
  if (arguments.data_options.points && !recipe.takes_clouds)
    throw std::invalid_argument(fmt::format("--points: {} does not take clouds", recipe.model));
  open_samples(job, arguments, recipe, 1);
  build_model(job, arguments, recipe);
  return recipe;
}

/// A file has no recipe of its own, so it gets a cautious one.
Recipe load_model_file(Job& job, Arguments arguments) {
  const ModelFile file = read_model(arguments.model);
  const auto require = [&](bool holds, const char* flag, const std::string& fact) {
    if (!holds)
      throw std::invalid_argument(
          fmt::format("{}: {} was exported with {}", flag, arguments.model, fact));
  };
  std::optional<std::int64_t>& classes = arguments.data_options.classes;
  require(classes.value_or(file.classes) == file.classes, "--classes",
          fmt::format("{} classes", file.classes));
  require(!arguments.k, "--k", "its own neighbours, if it has any");
  require(!arguments.dropout || (*arguments.dropout == 0 && !file.has_dropout), "--dropout",
          file.has_dropout ? "its own dropout" : "no dropout");
  classes = file.classes;
  if (arguments.data.empty() && !arguments.input_shape) arguments.input_shape = file.sample_shape;

  const Recipe recipe{kFromFile.data(), 32, 10, 0.01, 0, file.classes, file.has_batch_norm};
  open_samples(job, arguments, recipe, file.labels_per_sample);
  job.model = read_model(arguments.model, job.model_options.sample_shape).model;
  job.model_options.dropout = 0;
  job.file_fingerprint = file.fingerprint;
  if (job.trainer.initial_weights.empty()) job.trainer.initial_weights = arguments.model;
  if (arguments.command != Command::predict && job.data.train) {
    require(
        job.data.train->labels_per_sample() == file.labels_per_sample, "--data",
        fmt::format(
            "{} labels a sample, with the classes on axis 1 of its output, but the data has {}{}",
            file.labels_per_sample, job.data.train->labels_per_sample(),
            label_key_advice(job.data, file.labels_per_sample)));
  }
  return recipe;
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

void set_optimizer(Job& job, const Arguments& arguments, const Recipe& recipe) {
  TrainerOptions& trainer = job.trainer;
  const bool sgd = trainer.optimizer == Optimizer::sgd;
  if (!sgd && arguments.momentum)
    job.warnings.emplace_back("--momentum is SGD's, so it is ignored");
  trainer.momentum = sgd ? arguments.momentum.value_or(0.9) : 0;
  trainer.weight_decay = arguments.weight_decay.value_or(
      trainer.optimizer == Optimizer::adamw ? 0.01 : recipe.weight_decay);
  // DGCNN's smoothing gives the true class 0.8.
  const auto classes = static_cast<double>(job.data.classes);
  trainer.label_smoothing = arguments.label_smoothing.value_or(
      recipe.takes_clouds && classes > 1 ? 0.2 * classes / (classes - 1) : 0);
  if (arguments.balances_classes) trainer.class_weights = balancing_weights(job.data);
  const std::vector<std::int64_t>& counts = job.data.label_counts;
  if (!counts.empty() && trainer.class_weights.size() == counts.size() &&
      std::inner_product(counts.begin(), counts.end(), trainer.class_weights.begin(), 0.0) == 0)
    throw std::invalid_argument(
        "--class-weights: every training label has a weight of 0, so nothing can be learnt");
  if (trainer.initial_weights.empty() && !trainer.frozen.empty() &&
      arguments.command == Command::train)
    job.warnings.emplace_back("without --init, the layers of --freeze keep their random weights");
  job.fit.learning_rate = arguments.learning_rate.value_or(sgd ? recipe.sgd_rate : 1e-3);
}

void set_schedule(Job& job, const Arguments& arguments) {
  FitOptions& fit = job.fit;
  fit.min_learning_rate = arguments.min_learning_rate.value_or(fit.learning_rate / 100);
  fit.step_epochs = arguments.step_epochs.value_or(fit.step_epochs);
  fit.gamma = arguments.gamma.value_or(fit.gamma);
  if (fit.schedule != Schedule::step && (arguments.step_epochs || arguments.gamma)) {
    job.warnings.emplace_back("--step-size and --gamma are ignored without --schedule step");
  }
  if (fit.schedule != Schedule::cosine && arguments.min_learning_rate) {
    job.warnings.emplace_back("--min-lr is ignored without --schedule cosine");
  } else if (fit.min_learning_rate > fit.learning_rate) {
    job.warnings.emplace_back("--min-lr is above --lr, so the rate will rise");
  }
}

void set_batches(Job& job, const Arguments& arguments, const Recipe& recipe) {
  std::int64_t& batch = job.trainer.batch_size;
  batch = arguments.batch_size.value_or(recipe.batch_size);
  job.fit.shuffle = !arguments.no_shuffle;
  if (!arguments.no_augment && !arguments.input_shape) job.fit.augmentation = recipe.augmentation();
  if (!job.data.train) return;

  const std::int64_t samples = job.data.train->size();
  // A plan is a question about the batch that was asked for, however few samples are at hand.
  if (samples < batch && arguments.command == Command::plan) return;
  if (samples < batch) {
    job.warnings.push_back(fmt::format(
        "there are only {0} training samples, so a batch is {0}, not {1}", samples, batch));
    batch = samples;
  }
  const std::int64_t rest = samples % batch;
  const std::int64_t group = std::min(job.trainer.batch_norm_group.value_or(batch), batch);
  job.fit.drop_last = recipe.takes_clouds || (rest % group == 1 && recipe.has_batch_norm);
  if (rest > 0 && job.fit.drop_last) {
    job.warnings.push_back(fmt::format(
        "each epoch leaves out its last batch, of {}, {}", rest,
        recipe.takes_clouds ? "as DGCNN's recipe does" : "since BatchNorm needs more samples"));
  }
  const bool short_batch = rest > 0 && !job.fit.drop_last;
  const std::int64_t steps_per_epoch = job.steps_per_epoch =
      samples / batch + (short_batch ? 1 : 0);
  job.fit.steps =
      arguments.steps.value_or(arguments.epochs.value_or(recipe.epochs) * steps_per_epoch);
  job.epochs = (job.fit.steps + steps_per_epoch - 1) / steps_per_epoch;
  if (short_batch && job.fit.steps >= steps_per_epoch) job.trainer.last_batch_size = rest;
  if (arguments.warmup_epochs)
    job.fit.warmup_steps =
        std::llround(*arguments.warmup_epochs * static_cast<double>(steps_per_epoch));
  if (job.fit.warmup_steps > job.fit.steps && arguments.command == Command::train)
    job.warnings.push_back(
        fmt::format("the run ends before its {} steps of warm-up do", job.fit.warmup_steps));
}

void set_evaluation(Job& job, const Arguments& arguments, const Recipe& recipe) {
  if (arguments.test_split.value_or(false) && !job.data.test)
    throw std::invalid_argument(fmt::format(
        "--split: {} has only one split; leave the flag out to take all of it", arguments.data));
  job.evaluated = job.data.test && arguments.test_split.value_or(true) ? job.data.test.get()
                                                                       : job.data.train.get();
  job.trainer.batch_size =
      std::min(arguments.batch_size.value_or(recipe.batch_size), job.evaluated->size());
  job.trainer.evaluation_only = true;
}

}  // namespace

bool is_model_file(const std::string& model) {
  std::error_code absent;
  return std::none_of(kRecipes.begin(), kRecipes.end(),
                      [&](const Recipe& recipe) { return model == recipe.model; }) &&
         std::filesystem::exists(model, absent);
}

Job make_job(const Arguments& arguments) {
  Job job{.model_name = arguments.model, .trainer = arguments.trainer, .fit = arguments.fit};
  if (!arguments.no_measure) job.trainer.cost_cache = cache_folder();
  const Recipe recipe = is_model_file(arguments.model) ? load_model_file(job, arguments)
                                                       : load_builtin(job, arguments);
  job.trainer.ignored_label = job.data.ignored_label;
  if (arguments.only_evaluates()) {
    set_evaluation(job, arguments, recipe);
    return job;
  }
  set_optimizer(job, arguments, recipe);
  set_schedule(job, arguments);
  set_batches(job, arguments, recipe);
  return job;
}

}  // namespace overspill::cli
