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
};

struct DataOptions {
  std::optional<std::int64_t> classes;    ///< By default, the listed ones or the highest label + 1.
  std::optional<std::int64_t> points;     ///< Keeps each cloud's first points.
  std::optional<std::int64_t> test_area;  ///< Tests on this S3DIS area, and trains on the others.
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
};

/// Opens PointNet-style HDF5, as docs/formats.md describes, and checks every shard and label.
DataSet open_data(const std::filesystem::path& path, const DataOptions& options = {});

}  // namespace overspill
