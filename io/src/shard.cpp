#include "shard.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "hdf5_storage.hpp"
#include "io/names.hpp"

namespace overspill::io {
namespace {

using hdf5::Handle;

constexpr std::int64_t kMostSamples = 100'000'000;
constexpr std::int64_t kMostSampleElements = (std::int64_t{1} << 32U) - 1;

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

/// Nothing if there is no such attribute; an empty list if it does not hold a few numbers.
std::optional<std::vector<float>> read_attribute(const Handle& owner, const char* name) {
  constexpr hssize_t kMostValues = 1 << 16;
  if (H5Aexists(*owner, name) <= 0) return std::nullopt;
  const Handle attribute(H5Aopen(*owner, name, H5P_DEFAULT));
  const Handle space(H5Aget_space(*attribute));
  const hssize_t count = H5Sget_simple_extent_npoints(*space);
  std::vector<float> values(count > 0 && count <= kMostValues ? count : 0);
  if (!values.empty() && H5Aread(*attribute, H5T_NATIVE_FLOAT, values.data()) < 0) values.clear();
  return values;
}

bool holds_bytes_in(const Handle& set) {
  const Handle type(H5Dget_type(*set));
  return H5Tget_class(*type) == H5T_INTEGER && H5Tget_size(*type) == 1 &&
         H5Tget_sign(*type) == H5T_SGN_NONE;
}

H5T_class_t type_class(const Handle& set) { return H5Tget_class(*Handle(H5Dget_type(*set))); }

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

[[noreturn]] void refuse_changed(const std::filesystem::path& file, const char* how) {
  throw ChangedData(
      fmt::format("{}: it has been {} since the data set was opened", file.string(), how));
}

}  // namespace

Shard::Shard(std::filesystem::path path, const OpenOptions& options)
    : path_(std::move(path)),
      data_key_(options.data_key),
      label_key_(options.without_labels ? "" : options.label_key),
      identities_{{path_, identity_of(path_)}} {
  const hdf5::Lock lock;
  file_ = hdf5::open_file(path_);
  const auto version = read_attribute(file_, kVersionAttribute);
  if (version && *version != std::vector<float>{1} &&
      *version != std::vector<float>{kShardVersion}) {
    refuse(path_, "it was written by a later version of Overspill");
  }
  const auto check_storage = [&](const Handle& set, const std::string& key) {
    const hdf5::Storage storage = hdf5::check_storage(set, path_, key);
    for (const auto& file : storage.other_files) identities_.emplace(file, identity_of(file));
    warnings_.insert(warnings_.end(), storage.warnings.begin(), storage.warnings.end());
  };
  data_ = open_set(data_key_);
  describe_data(options.points);
  check_storage(data_, data_key_);
  data_band_ = band_rows(data_, 0, sample_bytes());
  if (!label_key_.empty()) {
    label_ = open_set(label_key_);
    describe_labels();
    if (const auto stored = read_attribute(label_, kVoidAttribute);
        version && stored && !stored->empty())
      void_label_ = static_cast<std::int32_t>(stored->front());
    check_storage(label_, label_key_);
    label_band_ = band_rows(label_, label_axes_.samples, labels_per_sample_ * sizeof(std::int32_t));
  }
  if (holds_bytes_) {
    scaling_ = {channel_attribute("mean", 0), channel_attribute("std", 1)};
    if (*std::min_element(scaling_.deviation.begin(), scaling_.deviation.end()) <= 0) {
      refuse(path_, "its attribute 'std' must be above 0");
    }
  }
  if (size_ > 0 && hdf5::lacks_filter(data_)) {  // It may never have been applied, so try it now.
    std::vector<float> sample(sample_elements_);
    read_rows(data_, {0, 1}, 0, 1, H5T_NATIVE_FLOAT, sample.data());
  }
  close();
}

Handle Shard::open_set(const std::string& key) const {
  Handle set = hdf5::open_data_set(file_, path_, key);
  if (set) return set;
  refuse_key(
      fmt::format("it has no data set '{}'; it holds {}", key, listed(hdf5::link_names(file_), 12)),
      static_cast<bool>(data_));
}

void Shard::refuse_key(const std::string& problem, bool is_for_labels) const {
  std::vector<std::string> keys;
  if (is_for_labels) {
    for (const auto& fitting : fitting_label_keys()) keys.push_back(fitting.first);
  } else {
    for (const std::string& key : hdf5::link_names(file_)) {
      const Handle set(H5Dopen2(*file_, key.c_str(), H5P_DEFAULT));
      if (set && key != data_key_ && hdf5::dimensions(set).size() >= 3 &&
          (holds_bytes_in(set) || type_class(set) == H5T_FLOAT))
        keys.push_back(key);
    }
  }
  refuse(path_, keys.empty()
                    ? problem
                    : fmt::format("{}. --{}-key names another, and these would fit: {}", problem,
                                  is_for_labels ? "label" : "data", listed(keys, 12)));
}

std::map<std::string, std::int64_t> Shard::fitting_label_keys() const {
  std::map<std::string, std::int64_t> keys;
  for (const std::string& key : hdf5::link_names(file_)) {
    const Handle set(H5Dopen2(*file_, key.c_str(), H5P_DEFAULT));
    const bool is_ours = H5Aexists(*file_, kVersionAttribute) > 0 && key != "label";
    if (!set || key == data_key_ || key == label_key_ || is_ours) continue;
    if (const auto layout = label_layout(set)) keys[key] = layout->per_sample;
  }
  return keys;
}

std::map<std::string, std::int64_t> Shard::other_label_keys() {
  const hdf5::Lock lock;
  open();
  auto keys = fitting_label_keys();
  close();
  return keys;
}

void Shard::require_unchanged() const {
  for (const auto& [file, identity] : identities_) {
    const FileIdentity now = identity_of(file);
    if (now != identity) refuse_changed(file, now.bytes < 0 ? "removed" : "replaced or changed");
  }
}

void Shard::open() {
  if (file_) return;
  require_unchanged();
  Handle file = hdf5::open_file(path_);
  // The buffers are sized for these shapes, so they do not rest on the file system's word.
  const auto reopen = [&](const std::string& key, const Shape& shape) {
    Handle set(H5Dopen2(*file, key.c_str(), H5P_DEFAULT));
    if (!set || hdf5::dimensions(set) != shape) refuse_changed(path_, "given another shape");
    return set;
  };
  data_ = reopen(data_key_, data_shape_);
  if (!label_key_.empty()) label_ = reopen(label_key_, label_shape_);
  file_ = std::move(file);
}

void Shard::close() {
  const bool was_open = static_cast<bool>(file_);
  data_ = Handle();
  label_ = Handle();
  file_ = Handle();
  bytes_ = std::vector<std::uint8_t>();
  if (was_open) require_unchanged();  // It may have been written to while it was being read.
}

void Shard::describe_data(std::optional<std::int64_t> points) {
  const Shape& shape = data_shape_ = hdf5::dimensions(data_);
  if (shape.size() < 2) {
    refuse_key(fmt::format("'{}' is {}, but needs an axis of samples and at least one more",
                           data_key_, describe(shape)),
               false);
  }
  size_ = shape[0];
  if (size_ < 0 || size_ > kMostSamples) {
    refuse(path_, fmt::format("it claims {} samples, past the limit of {}", size_, kMostSamples));
  }
  sample_shape_.assign(shape.begin() + 1, shape.end());
  if (points) {
    if (shape.size() != 3 || *points < 1 || *points > shape[1]) {
      refuse(path_, fmt::format("cannot take {} points of each cloud: '{}' is {}", *points,
                                data_key_, describe(shape)));
    }
    sample_shape_[0] = *points;
  }
  for (const std::int64_t size : sample_shape_) {
    if (size < 1 || size > kMostSampleElements / sample_elements_) {
      refuse(path_, fmt::format("'{}' is {}, but a sample must have 1 to {} values", data_key_,
                                describe(shape), kMostSampleElements));
    }
    sample_elements_ *= size;
  }

  holds_bytes_ = holds_bytes_in(data_);
  if (!holds_bytes_ && type_class(data_) != H5T_FLOAT)
    refuse_key(fmt::format("'{}' must hold floats or uint8", data_key_), false);
  if (size_ > 0 && hdf5::was_never_written(data_))
    refuse(path_, fmt::format("'{}' was created but never written", data_key_));
}

/// Axes of one do not count, so MATLAB's [1, n] and PyTorch's [n, 1, H, W] are read too.
std::optional<Shard::LabelLayout> Shard::label_layout(const Handle& set) const {
  const H5T_class_t kind = type_class(set);
  const Shape stored = hdf5::dimensions(set);
  if (stored.empty() || (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM)) return {};
  const auto axis_of = [&](std::int64_t size, std::size_t from) {
    return static_cast<std::size_t>(std::find(stored.begin() + from, stored.end(), size) -
                                    stored.begin());
  };
  LabelLayout layout{{axis_of(size_, 0)}};
  if (without_ones(stored) == without_ones({size_})) return layout;
  const bool has_positions = sample_shape_.size() >= 2 && sample_shape_.size() <= 4;
  if (!has_positions || layout.axes.samples == stored.size() ||
      without_ones(stored) != without_ones({data_shape_.begin(), data_shape_.end() - 1}))
    return {};
  layout.per_sample = sample_elements_ / sample_shape_.back();
  if (sample_shape_[0] == data_shape_[1]) return layout;
  layout.axes.points = axis_of(data_shape_[1], size_ > 1 ? layout.axes.samples + 1 : 0);
  return layout;
}

void Shard::describe_labels() {
  label_shape_ = hdf5::dimensions(label_);
  const std::optional<LabelLayout> layout = label_layout(label_);
  if (!layout) {
    refuse_key(fmt::format("'{}' is {} and '{}' is {}, but labels must be integers, one for each "
                           "sample, or for each point, pixel or voxel",
                           label_key_, describe(label_shape_), data_key_, describe(data_shape_)),
               true);
  }
  label_axes_ = layout->axes;
  labels_per_sample_ = layout->per_sample;
}

std::vector<float> Shard::channel_attribute(const char* name, float absent) const {
  const auto channels = static_cast<std::size_t>(sample_shape_.back());
  auto stored = read_attribute(data_, name);
  if (!stored) stored = read_attribute(file_, name);
  std::vector<float> values = stored.value_or(std::vector{absent});
  if (values.size() == 1) values.resize(channels, float{values[0]});
  if (values.size() != channels ||
      !std::ranges::all_of(values, [](float v) { return std::isfinite(v); })) {
    refuse(path_, fmt::format("its attribute '{}' must be a number, or one for each of {} channels",
                              name, channels));
  }
  return values;
}

std::size_t Shard::stored_bytes() const {
  return size_ * (sample_bytes() + labels_per_sample_ * sizeof(std::int32_t));
}

void Shard::read_rows(const Handle& set, const Axes& axes, std::int64_t first, std::int64_t count,
                      hid_t type, void* out) const {
  const Shape shape = hdf5::dimensions(set);
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> extent(shape.begin(), shape.end());
  start[axes.samples] = first;
  extent[axes.samples] = count;
  if (axes.points) start[*axes.points] = axes.first_point;
  if (axes.points) extent[*axes.points] = axes.point_count.value_or(sample_shape_[0]);
  const Handle stored(H5Dget_space(*set));
  const Handle wanted(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr));
  if (H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr) <
          0 ||
      H5Dread(*set, type, *wanted, *stored, H5P_DEFAULT, out) < 0) {
    const std::string cause = hdf5::read_failure(set);
    require_unchanged();
    refuse(path_,
           fmt::format("samples {} to {} cannot be read: {}", first, first + count - 1, cause));
  }
}

Shard::LabelRange Shard::check_labels(std::int64_t limit, std::optional<std::int64_t> ignored) {
  if (label_key_.empty()) return {0, 0};
  const hdf5::Lock lock;
  open();
  const std::int64_t block = std::max<std::int64_t>((1 << 20) / labels_per_sample_, 1);
  LabelRange range{limit, -1};
  std::vector<double> labels;
  for (std::int64_t first = 0; first < size_; first += block) {
    const std::int64_t count = std::min(block, size_ - first);
    labels.resize(count * labels_per_sample_);
    read_rows(label_, label_axes_, first, count, H5T_NATIVE_DOUBLE, labels.data());
    for (std::int64_t i = 0; i < count * labels_per_sample_; ++i) {
      const double label = labels[i];
      if (label == ignored || label == void_label_) continue;
      if (!(label >= 0 && label < static_cast<double>(limit)) || label != std::floor(label)) {
        refuse(path_,
               fmt::format("sample {} has the label {}, but labels must be whole numbers "
                           "from 0 to {}{}",
                           first + i / labels_per_sample_, label, limit - 1,
                           label == -1 || label == -100 || label == 255
                               ? fmt::format("; if it means no class, add --ignore-label {}", label)
                               : ""));
      }
      range = {std::min(range.least, static_cast<std::int64_t>(label)),
               std::max(range.greatest, static_cast<std::int64_t>(label))};
    }
  }
  close();
  return range;
}

std::int64_t Shard::band_rows(const Handle& set, std::size_t axis, std::size_t row_bytes) {
  constexpr std::size_t kLeastBytes = std::size_t{1} << 20U;
  constexpr std::size_t kMostBytes = std::size_t{128} << 20U;
  const Handle creation(H5Dget_create_plist(*set));
  std::vector<hsize_t> chunk(hdf5::dimensions(set).size(), 1);
  if (H5Pget_layout(*creation) == H5D_CHUNKED) {
    H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data());
    is_packed_ = is_packed_ || hdf5::is_compressed(set) ||
                 (chunk[axis] > 1 && chunk[axis] * row_bytes > kLeastBytes);
  }
  const hsize_t rows = chunk[axis] * std::max<hsize_t>(kLeastBytes / row_bytes / chunk[axis], 1);
  return static_cast<std::int64_t>(
      std::min<hsize_t>(rows, std::max<hsize_t>(kMostBytes / row_bytes, 1)));
}

void Shard::keep(const std::shared_ptr<Spool>& spool) {
  if (kept_data_) return;
  kept_data_.emplace(size_, sample_bytes(), data_band_, spool);
  kept_labels_.emplace(size_, labels_per_sample_ * sizeof(std::int32_t), label_band_, spool);
}

void Shard::read_labels(std::int64_t first, std::span<std::int32_t> labels) {
  if (label_key_.empty()) return std::fill(labels.begin(), labels.end(), 0);
  const hdf5::Lock lock;
  open();
  read_rows(label_, label_axes_, first, std::ssize(labels) / labels_per_sample_, H5T_NATIVE_INT32,
            labels.data());
  if (void_label_) std::ranges::replace(labels, *void_label_, -1);
}

void Shard::read_slab(std::int64_t row, std::int64_t first, std::span<float> data,
                      std::span<std::int32_t> labels) {
  const hdf5::Lock lock;
  open();
  const std::int64_t count = std::ssize(data) / (sample_elements_ / sample_shape_[0]);
  read_rows(data_, {0, 1, first, count}, row, 1, H5T_NATIVE_FLOAT, data.data());
  if (labels_per_sample_ == 1) return read_labels(row, labels);
  const auto axis = std::find(label_shape_.begin() + 1 + label_axes_.samples, label_shape_.end(),
                              data_shape_[1]) -
                    label_shape_.begin();
  const bool is_cut = axis < std::ssize(label_shape_);  // An axis of one may be left out.
  read_rows(label_,
            {label_axes_.samples, is_cut ? std::optional(axis) : std::nullopt, first, count}, row,
            1, H5T_NATIVE_INT32, labels.data());
  if (void_label_) std::ranges::replace(labels, *void_label_, -1);
}

Placement Shard::placement(std::int64_t row) {
  const hdf5::Lock lock;
  open();
  const auto read_row = [&](const char* key, const Shape& shape, double* out) {
    const Handle set(H5Dopen2(*file_, key, H5P_DEFAULT));
    if (!set || hdf5::dimensions(set) != shape) return false;
    hdf5::check_storage(set, path_, key);
    read_rows(set, {}, row, 1, H5T_NATIVE_DOUBLE, out);
    return true;
  };
  Placement placement;
  if (read_row("origin", {size_, 3}, placement.origin.data()))
    read_row("scale", {size_}, &placement.scale);
  close();
  return placement;
}

void Shard::read(std::int64_t row, std::span<float> data, std::span<std::int32_t> labels) {
  const auto unpack_data = [this](std::int64_t first, std::int64_t count, std::byte* out) {
    const hdf5::Lock lock;
    open();
    read_rows(data_, {0, 1}, first, count, holds_bytes_ ? H5T_NATIVE_UINT8 : H5T_NATIVE_FLOAT, out);
  };
  bytes_.resize(holds_bytes_ ? data.size() : 0);
  const std::span<std::byte> stored =
      holds_bytes_ ? std::as_writable_bytes(std::span(bytes_)) : std::as_writable_bytes(data);
  if (kept_data_) {
    kept_data_->read(row, stored, unpack_data);
    kept_labels_->read(row, std::as_writable_bytes(labels),
                       [this](std::int64_t first, std::int64_t count, std::byte* out) {
                         read_labels(first, {reinterpret_cast<std::int32_t*>(out),
                                             static_cast<std::size_t>(count * labels_per_sample_)});
                       });
  } else {
    unpack_data(row, 1, stored.data());
    read_labels(row, labels);
  }
  std::copy(bytes_.begin(), bytes_.end(), data.begin());
}

}  // namespace overspill::io
