// The public face of io/'s data sets.
#include "overspill/data.hpp"

#include <algorithm>

#include "io/inspect.hpp"
#include "io/prepare.hpp"
#include "overspill/prepare.hpp"
#include "training/stored_samples.hpp"

namespace overspill {
namespace {

void check(const PrepareOptions& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const auto within = [](auto value, double low, double high) {
    return value >= low && value <= high;
  };
  require(within(options.points.value_or(2), 2, 1e6), "a sample must have 2 to 1000000 points");
  require(within(options.block_size, 1e-9, 1e9), "the block size must be from 1e-9 to 1e9");
  require(within(options.stride.value_or(options.block_size) / options.block_size, 0.0999, 1000),
          "the stride must be from a tenth of the block size to 1000 times it");
  require(within(options.size.value_or(1), 1, 4096), "the size must be from 1 to 4096");
  require(within(options.segments.value_or(1), 1, 1024), "there must be 1 to 1024 segments");
  require(options.segments.value_or(1) * options.size.value_or(224) * options.size.value_or(224) <=
              100'000'000,
          "a clip can have at most 100 million pixels");
  require(within(options.test_fraction.value_or(0), 0, 0.999),
          "the test fraction must be 0 or more, and below 1");
  require(within(options.threads.value_or(1), 1, 1024), "there must be 1 to 1024 threads");
}

}  // namespace

DataSet open_data(const std::filesystem::path& path, const DataOptions& options) {
  using training::StoredSamples;
  if (std::any_of(options.deviation.begin(), options.deviation.end(),
                  [](float value) { return !(value > 0); }))
    throw std::invalid_argument("a deviation must be above 0");
  io::DataSet stored =
      io::open_data_set(path, {.classes = options.classes,
                               .points = options.points,
                               .test_area = options.test_area,
                               .ignored_label = options.ignored_label,
                               .ignored_value = options.ignored_value,
                               .scaling = {options.mean, options.deviation},
                               .class_names = options.class_names,
                               .for_evaluation = options.use != DataOptions::Use::train,
                               .without_labels = options.use == DataOptions::Use::predict,
                               .data_key = options.data_key,
                               .label_key = options.label_key});
  const bool may_count_none = stored.ignored_label && options.use == DataOptions::Use::train;
  std::vector<std::int64_t> counts;
  if (options.count_labels || may_count_none) counts = stored.train.count_labels(stored.classes);
  if (may_count_none && std::count(counts.begin(), counts.end(), 0) == std::ssize(counts)) {
    throw std::invalid_argument(
        path.string() + ": every training label is the ignored one, so nothing can be learnt");
  }
  return {std::make_unique<StoredSamples>(std::move(stored.train)),
          stored.test ? std::make_unique<StoredSamples>(std::move(*stored.test)) : nullptr,
          stored.classes,
          std::move(stored.class_names),
          std::move(stored.scaling.mean),
          std::move(stored.scaling.deviation),
          std::move(stored.warnings),
          options.count_labels ? std::move(counts) : std::vector<std::int64_t>(),
          stored.ignored_label};
}

PreparedData prepare(RawData kind, const std::filesystem::path& source,
                     const std::filesystem::path& out, const PrepareOptions& options) {
  check(options);
  const auto run = kind == RawData::images   ? io::prepare_images
                   : kind == RawData::shapes ? io::prepare_shapes
                                             : io::prepare_scenes;
  io::Prepared prepared = run({source,
                               out,
                               options.points,
                               options.farthest_points,
                               options.label_column,
                               options.block_size,
                               options.stride,
                               options.test_area,
                               options.size,
                               options.segments,
                               options.test_fraction,
                               options.classes_file,
                               options.seed,
                               options.threads,
                               options.strict,
                               options.overwrite,
                               options.on_progress,
                               options.unlabelled,
                               options.colour_column,
                               options.include});
  PreparedData result{prepared.train_samples,
                      prepared.test_samples,
                      std::move(prepared.classes),
                      {},
                      std::move(prepared.warnings)};
  for (const io::Skipped& file : prepared.skipped)
    result.skipped.push_back({file.path, file.reason});
  return result;
}

std::string inspect(const std::filesystem::path& path, const InspectOptions& options) {
  return io::inspect(path, {options.preview, options.label_column, options.test_area,
                            options.data_key, options.label_key});
}

}  // namespace overspill
