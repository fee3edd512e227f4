#pragma once

#include <map>

#include "files.hpp"
#include "hdf5.hpp"
#include "io/data_set.hpp"
#include "unpacked.hpp"

namespace overspill::io {

/// The root attribute that marks our own shards, and its latest value.
inline constexpr const char* kVersionAttribute = "overspill_version";
inline constexpr std::int32_t kShardVersion = 2;
/// Of `label`, from version 2: the stored value that means no class.
inline constexpr const char* kVoidAttribute = "ignore_label";

/// One HDF5 file of samples and labels, perhaps cut to each cloud's first points.
class Shard {
 public:
  /// Checks the file's structure. It is open only while it is being read, and each use throws
  /// ChangedData if it is no longer the file that was checked.
  Shard(std::filesystem::path path, const OpenOptions& options);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const Shape& sample_shape() const { return sample_shape_; }
  [[nodiscard]] std::int64_t sample_elements() const { return sample_elements_; }
  [[nodiscard]] std::int64_t labels_per_sample() const { return labels_per_sample_; }
  [[nodiscard]] bool holds_bytes() const { return holds_bytes_; }
  /// If it has one, it is read as -1.
  [[nodiscard]] bool has_void_label() const { return void_label_.has_value(); }
  /// From its attributes, or the identity. Empty unless it holds bytes.
  [[nodiscard]] const Scaling& scaling() const { return scaling_; }
  [[nodiscard]] std::size_t stored_bytes() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
  /// The other data sets that have the type and shape of labels, with their count for a sample.
  std::map<std::string, std::int64_t> other_label_keys();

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
  /// The same for as many places of its first axis as fit, from `first` on, straight from the file.
  void read_slab(std::int64_t row, std::int64_t first, std::span<float> data,
                 std::span<std::int32_t> labels);
  /// The labels of as many samples from `first` on as fit.
  void read_labels(std::int64_t first, std::span<std::int32_t> labels);
  /// A row of `origin` and of `scale`, where the file has them. Closes the file.
  Placement placement(std::int64_t row);
  /// Lets go of the file until the next read, since a set may have more shards than descriptors.
  void close();
  void require_unchanged() const;

 private:
  /// The axes of a data set that are cut when it is read.
  struct Axes {
    std::size_t samples = 0;
    std::optional<std::size_t> points;
    std::int64_t first_point = 0;
    std::optional<std::int64_t> point_count;  ///< By default all that are kept.
  };
  struct LabelLayout {
    Axes axes;
    std::int64_t per_sample = 1;
  };

  void open();
  [[nodiscard]] hdf5::Handle open_set(const std::string& key) const;
  [[noreturn]] void refuse_key(const std::string& problem, bool is_for_labels) const;
  [[nodiscard]] std::map<std::string, std::int64_t> fitting_label_keys() const;
  /// Nothing unless the data set holds a number for each sample, or for each point or pixel.
  [[nodiscard]] std::optional<LabelLayout> label_layout(const hdf5::Handle& set) const;
  [[nodiscard]] std::size_t sample_bytes() const {
    return sample_elements_ * (holds_bytes_ ? 1 : sizeof(float));
  }
  /// Also notes whether the data set is packed.
  std::int64_t band_rows(const hdf5::Handle& set, std::size_t axis, std::size_t row_bytes);
  void describe_data(std::optional<std::int64_t> points);
  void describe_labels();
  [[nodiscard]] std::vector<float> channel_attribute(const char* name, float absent) const;
  void read_rows(const hdf5::Handle& set, const Axes& axes, std::int64_t first, std::int64_t count,
                 hid_t type, void* out) const;

  std::filesystem::path path_;
  std::string data_key_;
  std::string label_key_;  ///< Empty if no labels are read.
  /// As they were when checked: this file, and any others that hold its values.
  std::map<std::filesystem::path, FileIdentity> identities_;
  Shape data_shape_;  ///< As stored, as is the next.
  Shape label_shape_;
  Axes label_axes_;
  std::optional<std::int32_t> void_label_;
  std::vector<std::string> warnings_;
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
