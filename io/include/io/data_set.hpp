// PointNet-style HDF5 data sets. Bad files throw std::invalid_argument, naming the file and cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace overspill::io {

using Shape = std::vector<std::int64_t>;
class Shard;

inline std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

/// How 8-bit data becomes floats: (value / 255 - mean) / deviation, by channel.
struct Scaling {
  std::vector<float> mean;
  std::vector<float> deviation;
};

/// Some consecutive samples of a shard.
struct Run {
  std::shared_ptr<Shard> shard;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Runs of samples, numbered as one sequence.
class Split {
 public:
  Split(std::vector<Run> runs, Scaling scaling);

  [[nodiscard]] std::int64_t size() const { return ends_.back(); }
  [[nodiscard]] Shape sample_shape() const;
  [[nodiscard]] std::int64_t labels_per_sample() const;
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels);

  /// How many labels name each class.
  std::vector<std::int64_t> count_labels(std::int64_t classes);
  [[nodiscard]] bool holds_bytes() const { return !scaling_.mean.empty(); }

 private:
  void finish(const Shard& shard, std::int64_t row, std::span<float> sample) const;

  std::vector<Run> runs_;
  std::vector<std::int64_t> ends_;  ///< By run, the number of samples up to its end.
  Scaling scaling_;
};

struct OpenOptions {
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> points;
  std::optional<std::int64_t> test_area;
  std::size_t cache_bytes = std::size_t{160} << 20U;  ///< A split up to this size stays in memory.
};

struct DataSet {
  Split train;
  std::optional<Split> test;
  std::int64_t classes = 0;
  std::vector<std::string> class_names;
  Scaling scaling;  ///< The training split's, which serves both.
  std::vector<std::string> warnings;
};

/// Opens every shard and checks every label.
DataSet open_data_set(const std::filesystem::path& path, const OpenOptions& options);

}  // namespace overspill::io
