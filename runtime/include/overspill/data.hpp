#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "overspill/model.hpp"

namespace overspill {

/// Labelled samples of one shape. Derive from it to train from a source of your own.
class Samples {
 public:
  virtual ~Samples() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  [[nodiscard]] virtual Shape sample_shape() const = 0;
  [[nodiscard]] virtual std::int64_t labels_per_sample() const = 0;
  /// Fills `data` and `labels`, which are exactly large enough, with the samples at `indices`.
  /// Called from a background thread, one call at a time.
  virtual void read(std::span<const std::int64_t> indices, std::span<float> data,
                    std::span<std::int32_t> labels) = 0;
  /// A number that changes if the samples do, or zero if there is none. It may take seconds.
  [[nodiscard]] virtual std::uint64_t fingerprint() const { return 0; }
};

struct DataOptions {
  std::optional<std::int64_t> classes;    ///< By default, the listed ones or the highest label + 1.
  std::optional<std::int64_t> points;     ///< Keeps each cloud's first points.
  std::optional<std::int64_t> test_area;  ///< Tests on this S3DIS area, and trains on the others.
  std::optional<std::int32_t> ignored_label;  ///< It may lie outside the classes.
  /// For 8-bit data, in place of the stored ones: a value for each channel, or one for all.
  std::vector<float> mean;
  std::vector<float> deviation;
  /// A model's classes. Stored labels are matched to them by name, if the data set lists any.
  std::vector<std::string> class_names;
  /// For `evaluate` and `predict`, test shards alone will do, and are then opened as `train`.
  /// `predict` reads no labels.
  enum class Use : std::uint8_t { train, evaluate, predict } use = Use::train;
  bool count_labels = false;
  /// Without an `ignored_label`: the class that has this value in the raw files, if `prepare`
  /// has given it another label, or else this label.
  std::optional<std::int32_t> ignored_value;
  std::string data_key = "data";  ///< The name of the samples in each shard.
  std::string label_key = "label";
};

struct DataSet {
  std::unique_ptr<Samples> train;
  std::unique_ptr<Samples> test;  ///< Null without a test split.
  std::int64_t classes = 0;
  std::vector<std::string> class_names;  ///< Empty if the data set lists none.
  /// By channel, what 8-bit data is standardised with after scaling to 0-1. Otherwise empty.
  std::vector<float> mean;
  std::vector<float> deviation;
  std::vector<std::string> warnings;
  std::vector<std::int64_t> label_counts;     ///< By class, in `train`, if they were asked for.
  std::optional<std::int32_t> ignored_label;  ///< For `TrainerOptions::ignored_label`.
};

/// Opens PointNet-style HDF5, as docs/formats.md describes, and checks every shard and label.
/// Reading samples throws std::invalid_argument if a shard has changed since then.
DataSet open_data(const std::filesystem::path& path, const DataOptions& options = {});

}  // namespace overspill
