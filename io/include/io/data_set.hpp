// PointNet-style HDF5 data sets. Bad files throw std::invalid_argument, naming the file and cause.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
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

/// A file of a data set is no longer the one that was opened.
class ChangedData : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Stored coordinates times `scale`, plus `origin`, are those of the raw file. A scan's blocks have
/// the scan's least corner as their origin.
struct Placement {
  std::array<double, 3> origin{};
  double scale = 1;
};

/// Some consecutive samples of a shard.
struct Run {
  std::shared_ptr<Shard> shard;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// How stored labels become a model's.
struct Labelling {
  std::vector<std::int32_t> renumbered;  ///< By stored label. Any other stays as it is.
  std::optional<std::int64_t> ignored;   ///< Of the model's labels, the one that is no class.
  bool has_void = false;                 ///< So a stored -1 becomes that one.
};

/// Runs of samples, numbered as one sequence.
class Split {
 public:
  /// `names` gives what each sample was made from, or is empty.
  Split(std::vector<Run> runs, Scaling scaling, Labelling labelling = {},
        std::vector<std::string> names = {});

  [[nodiscard]] std::int64_t size() const { return ends_.back(); }
  [[nodiscard]] Shape sample_shape() const;
  [[nodiscard]] std::int64_t labels_per_sample() const;
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels);

  /// Some places of one sample's first axis, from `first` on. Only their chunks are read.
  void read_slab(std::int64_t index, std::int64_t first, std::span<float> data,
                 std::span<std::int32_t> labels);

  /// How many labels name each class.
  std::vector<std::int64_t> count_labels(std::int64_t classes);
  [[nodiscard]] bool holds_bytes() const { return !scaling_.mean.empty(); }
  /// Of its files' bytes: all, or 4 GiB of them at even steps.
  [[nodiscard]] std::uint64_t fingerprint() const;

  /// The file or room that a sample was made from. Empty if that is not known.
  [[nodiscard]] std::string source_name(std::int64_t index) const {
    return names_.empty() ? "" : names_[index];
  }
  Placement placement(std::int64_t index);
  /// The other data sets of its first shard that could be labels, with their count for a sample.
  std::map<std::string, std::int64_t> other_label_keys();

 private:
  /// A sample's shard, and its row there.
  [[nodiscard]] std::pair<Shard*, std::int64_t> locate(std::int64_t index) const;
  void renumber(std::span<std::int32_t> labels) const;
  void finish(const Shard& shard, std::int64_t row, std::span<float> sample) const;

  std::vector<Run> runs_;
  std::vector<std::int64_t> ends_;  ///< By run, the number of samples up to its end.
  Scaling scaling_;
  Labelling labelling_;
  std::vector<std::string> names_;
};

struct OpenOptions {
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> points;
  std::optional<std::int64_t> test_area;
  std::size_t cache_bytes = std::size_t{160} << 20U;  ///< A split up to this size stays in memory.
  std::optional<std::int64_t> ignored_label;          ///< As the model numbers the classes.
  /// Without that: the class that has this value as its name, or else this label.
  std::optional<std::int64_t> ignored_value;
  Scaling scaling;  ///< Each list that is not empty replaces the stored one. One value serves all
                    ///< channels.
  std::vector<std::string> class_names;  ///< If given, stored labels are matched to these by name.
  /// There need be no training split: then the test split takes its place. Sources are named.
  bool for_evaluation = false;
  bool without_labels = false;  ///< None are read, and each sample gets a zero.
  std::string data_key = "data";
  std::string label_key = "label";
};

struct DataSet {
  Split train;
  std::optional<Split> test;
  std::int64_t classes = 0;
  std::vector<std::string> class_names;
  Scaling scaling;  ///< The training split's, which serves both.
  std::vector<std::string> warnings;
  std::optional<std::int64_t> ignored_label;  ///< As the splits give it.
};

/// Opens every shard and checks every label.
DataSet open_data_set(const std::filesystem::path& path, const OpenOptions& options);

}  // namespace overspill::io
