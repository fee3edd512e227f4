// PointNet-style HDF5 data sets. Bad files throw std::invalid_argument, naming the file and cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace overspill::io {

using Shape = std::vector<std::int64_t>;
class Shard;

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
  /// A split of at most `cache_bytes`, as stored, is read into memory once.
  Split(std::vector<Run> runs, Scaling scaling, std::size_t cache_bytes);

  [[nodiscard]] std::int64_t size() const { return ends_.back(); }
  [[nodiscard]] Shape sample_shape() const;
  [[nodiscard]] std::int64_t labels_per_sample() const;
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels);

 private:
  void finish(const Shard& shard, std::int64_t row, std::span<float> sample) const;

  std::vector<Run> runs_;
  std::vector<std::int64_t> ends_;  ///< By run, the number of samples up to its end.
  Scaling scaling_;
  bool cached_ = false;
};

struct OpenOptions {
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> points;
  std::optional<std::int64_t> test_area;
  std::size_t cache_bytes = std::size_t{160} << 20U;  ///< For each split.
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
