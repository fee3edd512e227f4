#pragma once

#include "hdf5.hpp"
#include "io/data_set.hpp"
#include "unpacked.hpp"

namespace overspill::io {

/// The root attribute that marks our own shards, and its value.
inline constexpr const char* kVersionAttribute = "overspill_version";
inline constexpr std::int32_t kShardVersion = 1;

/// One HDF5 file of `data` and `label`, perhaps cut to each cloud's first points.
class Shard {
 public:
  /// Checks the file's structure. It is open only while it is being read.
  Shard(std::filesystem::path path, std::optional<std::int64_t> points,
        bool without_labels = false);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const Shape& sample_shape() const { return sample_shape_; }
  [[nodiscard]] std::int64_t sample_elements() const { return sample_elements_; }
  [[nodiscard]] std::int64_t labels_per_sample() const { return labels_per_sample_; }
  [[nodiscard]] bool holds_bytes() const { return holds_bytes_; }
  /// From its attributes, or the identity. Empty unless it holds bytes.
  [[nodiscard]] const Scaling& scaling() const { return scaling_; }
  [[nodiscard]] std::size_t stored_bytes() const;

  struct LabelRange {
    std::int64_t least;
    std::int64_t greatest;
  };
  /// Reads all labels, and refuses any that is not a whole number in [0, limit), or `ignored`.
  LabelRange check_labels(std::int64_t limit, std::optional<std::int64_t> ignored = {});

  /// Whether reading one sample from the file would unpack others too, or is compressed at all.
  [[nodiscard]] bool is_packed() const { return is_packed_; }
  /// From now on keeps what it reads in `spool`, or in memory if that is null. Only the first call
  /// counts.
  void keep(const std::shared_ptr<Spool>& spool);
  /// Bytes are widened, but not scaled.
  void read(std::int64_t row, std::span<float> data, std::span<std::int32_t> labels);
  /// The labels of as many samples from `first` on as fit.
  void read_labels(std::int64_t first, std::span<std::int32_t> labels);
  /// A row of `origin`, or zeros if the file has none. Closes the file.
  std::array<double, 3> origin(std::int64_t row);
  /// Lets go of the file until the next read, since a set may have more shards than descriptors.
  void close();

 private:
  void open();
  [[nodiscard]] std::size_t sample_bytes() const {
    return sample_elements_ * (holds_bytes_ ? 1 : sizeof(float));
  }
  /// Also notes whether the data set is packed.
  std::int64_t band_rows(const hdf5::Handle& set, std::size_t row_bytes);
  void describe_data(std::optional<std::int64_t> points);
  void describe_labels(std::int64_t stored_points);
  /// How much of the labels' second axis is read.
  [[nodiscard]] std::int64_t label_width() const;
  [[nodiscard]] std::vector<float> channel_attribute(const char* name, float absent) const;
  /// Reads rows of a data set, cut to `width` on its second axis if it has one.
  void read_rows(const hdf5::Handle& set, std::int64_t first, std::int64_t count,
                 std::int64_t width, hid_t type, void* out) const;

  std::filesystem::path path_;
  bool without_labels_;
  hdf5::Handle file_;
  hdf5::Handle data_;
  hdf5::Handle label_;
  std::int64_t size_ = 0;
  Shape sample_shape_;
  std::int64_t sample_elements_ = 1;
  std::int64_t labels_per_sample_ = 1;
  bool holds_bytes_ = false;
  Scaling scaling_;
  bool is_packed_ = false;
  std::int64_t data_band_ = 1;  ///< Rows that are best unpacked together, as is the next.
  std::int64_t label_band_ = 1;
  std::optional<Unpacked> kept_data_;
  std::optional<Unpacked> kept_labels_;
  std::vector<std::uint8_t> bytes_;  ///< Scratch space for one sample.
};

}  // namespace overspill::io
