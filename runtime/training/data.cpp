// The public face of io/'s data sets.
#include "overspill/data.hpp"

#include <algorithm>

#include "training/stored_samples.hpp"

namespace overspill {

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

}  // namespace overspill
