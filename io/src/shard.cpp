#include "shard.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "files.hpp"

namespace overspill::io {
namespace {

using hdf5::Handle;

constexpr std::int64_t kMostSamples = 100'000'000;
constexpr std::int64_t kMostSampleElements = (std::int64_t{1} << 31U) - 1;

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

}  // namespace

Shard::Shard(std::filesystem::path path, std::optional<std::int64_t> points, bool without_labels)
    : path_(std::move(path)), without_labels_(without_labels) {
  const hdf5::Lock lock;
  open();
  const auto version = read_attribute(file_, kVersionAttribute);
  if (version && *version != std::vector<float>{kShardVersion}) {
    refuse(path_, "it was written by a later version of Overspill");
  }
  describe_data(points);
  data_band_ = band_rows(data_, sample_bytes());
  if (label_) {
    describe_labels(hdf5::dimensions(data_)[1]);
    label_band_ = band_rows(label_, labels_per_sample_ * sizeof(std::int32_t));
  }
  if (holds_bytes_) {
    scaling_ = {channel_attribute("mean", 0), channel_attribute("std", 1)};
    if (*std::min_element(scaling_.deviation.begin(), scaling_.deviation.end()) <= 0) {
      refuse(path_, "its attribute 'std' must be above 0");
    }
  }
  close();
}

void Shard::open() {
  if (file_) return;
  Handle file = hdf5::open_file(path_);
  const auto open_set = [&](const char* name) {
    Handle set(H5Dopen2(*file, name, H5P_DEFAULT));
    if (set) return set;
    const std::vector<std::string> found = hdf5::top_level_names(file);
    refuse(path_,
           fmt::format("it has no data set '{}'; it holds {}", name,
                       found.empty() ? "nothing" : fmt::format("{}", fmt::join(found, ", "))));
  };
  data_ = open_set("data");
  if (!without_labels_) label_ = open_set("label");
  file_ = std::move(file);
}

void Shard::close() {
  data_ = Handle();
  label_ = Handle();
  file_ = Handle();
  bytes_ = std::vector<std::uint8_t>();
}

void Shard::describe_data(std::optional<std::int64_t> points) {
  const Shape shape = hdf5::dimensions(data_);
  if (shape.size() < 2) {
    refuse(path_, fmt::format("'data' is {}, but needs an axis of samples and at least one more",
                              describe(shape)));
  }
  size_ = shape[0];
  if (size_ < 0 || size_ > kMostSamples) {
    refuse(path_, fmt::format("it claims {} samples, past the limit of {}", size_, kMostSamples));
  }
  sample_shape_.assign(shape.begin() + 1, shape.end());
  if (points) {
    if (shape.size() != 3 || *points < 1 || *points > shape[1]) {
      refuse(path_, fmt::format("cannot take {} points of each cloud: 'data' is {}", *points,
                                describe(shape)));
    }
    sample_shape_[0] = *points;
  }
  for (const std::int64_t size : sample_shape_) {
    if (size < 1 || size > kMostSampleElements / sample_elements_) {
      refuse(path_, fmt::format("'data' is {}, but a sample must have 1 to {} values",
                                describe(shape), kMostSampleElements));
    }
    sample_elements_ *= size;
  }

  const Handle type(H5Dget_type(*data_));
  holds_bytes_ = H5Tget_class(*type) == H5T_INTEGER && H5Tget_size(*type) == 1 &&
                 H5Tget_sign(*type) == H5T_SGN_NONE;
  if (!holds_bytes_ && H5Tget_class(*type) != H5T_FLOAT) {
    refuse(path_, "'data' must hold floats or uint8");
  }
  const Handle creation(H5Dget_create_plist(*data_));
  if (size_ > 0 && H5Dget_storage_size(*data_) == 0 && H5Pget_layout(*creation) != H5D_VIRTUAL) {
    refuse(path_, "'data' was created but never written");
  }
}

void Shard::describe_labels(std::int64_t stored_points) {
  const Shape stored = hdf5::dimensions(label_);
  Shape shape = stored;
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  const bool per_point = sample_shape_.size() == 2 && shape == Shape{size_, stored_points};
  const bool per_pixel =
      sample_shape_.size() == 3 && shape == Shape{size_, sample_shape_[0], sample_shape_[1]};
  if (!per_point && !per_pixel && shape != Shape{size_}) {
    refuse(path_,
           fmt::format("'label' is {} and 'data' is {}, but there must be one label for each "
                       "sample, or for each point or pixel",
                       describe(stored), describe(hdf5::dimensions(data_))));
  }
  labels_per_sample_ = per_point || per_pixel ? sample_shape_[0] : 1;
  if (per_pixel) labels_per_sample_ *= sample_shape_[1];
  const Handle type(H5Dget_type(*label_));
  const H5T_class_t kind = H5Tget_class(*type);
  if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) {
    refuse(path_, "'label' must hold integers");
  }
}

std::vector<float> Shard::channel_attribute(const char* name, float absent) const {
  const auto channels = static_cast<std::size_t>(sample_shape_.back());
  auto stored = read_attribute(data_, name);
  if (!stored) stored = read_attribute(file_, name);
  std::vector<float> values = stored.value_or(std::vector{absent});
  if (values.size() == 1) values.resize(channels, float{values[0]});
  if (values.size() != channels ||
      !std::all_of(values.begin(), values.end(), [](float v) { return std::isfinite(v); })) {
    refuse(path_, fmt::format("its attribute '{}' must be a number, or one for each of {} channels",
                              name, channels));
  }
  return values;
}

std::size_t Shard::stored_bytes() const {
  return size_ * (sample_bytes() + labels_per_sample_ * sizeof(std::int32_t));
}

std::int64_t Shard::label_width() const { return labels_per_sample_ > 1 ? sample_shape_[0] : 1; }

void Shard::read_rows(const Handle& set, std::int64_t first, std::int64_t count, std::int64_t width,
                      hid_t type, void* out) const {
  const Shape shape = hdf5::dimensions(set);
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> extent(shape.begin(), shape.end());
  start[0] = first;
  extent[0] = count;
  if (extent.size() > 1) extent[1] = width;
  const Handle stored(H5Dget_space(*set));
  const Handle wanted(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr));
  if (H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr) <
          0 ||
      H5Dread(*set, type, *wanted, *stored, H5P_DEFAULT, out) < 0) {
    refuse(path_, fmt::format("samples {} to {} cannot be read ({})", first, first + count - 1,
                              hdf5::last_error()));
  }
}

Shard::LabelRange Shard::check_labels(std::int64_t limit, std::optional<std::int64_t> ignored) {
  if (without_labels_) return {0, 0};
  const hdf5::Lock lock;
  open();
  const std::int64_t block = std::max<std::int64_t>((1 << 20) / labels_per_sample_, 1);
  LabelRange range{limit, -1};
  std::vector<double> labels;
  for (std::int64_t first = 0; first < size_; first += block) {
    const std::int64_t count = std::min(block, size_ - first);
    labels.resize(count * labels_per_sample_);
    read_rows(label_, first, count, label_width(), H5T_NATIVE_DOUBLE, labels.data());
    for (std::int64_t i = 0; i < count * labels_per_sample_; ++i) {
      const double label = labels[i];
      if (ignored && label == static_cast<double>(*ignored)) continue;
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

std::int64_t Shard::band_rows(const Handle& set, std::size_t row_bytes) {
  constexpr std::size_t kLeastBytes = std::size_t{1} << 20U;
  constexpr std::size_t kMostBytes = std::size_t{128} << 20U;
  const Handle creation(H5Dget_create_plist(*set));
  std::vector<hsize_t> chunk(hdf5::dimensions(set).size(), 1);
  if (H5Pget_layout(*creation) == H5D_CHUNKED) {
    H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data());
    is_packed_ = is_packed_ || H5Pget_nfilters(*creation) > 0 || chunk[0] * row_bytes > kLeastBytes;
  }
  const hsize_t rows = chunk[0] * std::max<hsize_t>(kLeastBytes / row_bytes / chunk[0], 1);
  return static_cast<std::int64_t>(
      std::min<hsize_t>(rows, std::max<hsize_t>(kMostBytes / row_bytes, 1)));
}

void Shard::keep(const std::shared_ptr<Spool>& spool) {
  if (kept_data_) return;
  kept_data_.emplace(size_, sample_bytes(), data_band_, spool);
  kept_labels_.emplace(size_, labels_per_sample_ * sizeof(std::int32_t), label_band_, spool);
}

void Shard::read_labels(std::int64_t first, std::span<std::int32_t> labels) {
  if (without_labels_) return std::fill(labels.begin(), labels.end(), 0);
  const hdf5::Lock lock;
  open();
  read_rows(label_, first, std::ssize(labels) / labels_per_sample_, label_width(), H5T_NATIVE_INT32,
            labels.data());
}

std::array<double, 3> Shard::origin(std::int64_t row) {
  const hdf5::Lock lock;
  open();
  std::array<double, 3> corner{};
  if (const Handle set(H5Dopen2(*file_, "origin", H5P_DEFAULT));
      set && hdf5::dimensions(set) == Shape{size_, 3})
    read_rows(set, row, 1, 3, H5T_NATIVE_DOUBLE, corner.data());
  close();
  return corner;
}

void Shard::read(std::int64_t row, std::span<float> data, std::span<std::int32_t> labels) {
  const auto unpack_data = [this](std::int64_t first, std::int64_t count, std::byte* out) {
    const hdf5::Lock lock;
    open();
    read_rows(data_, first, count, sample_shape_[0],
              holds_bytes_ ? H5T_NATIVE_UINT8 : H5T_NATIVE_FLOAT, out);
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
