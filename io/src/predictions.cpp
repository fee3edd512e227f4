#include "io/predictions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "colours.hpp"
#include "files.hpp"
#include "io/text.hpp"
#include "shard.hpp"

namespace overspill::io {
namespace {

constexpr std::int32_t kPredictionVersion = 1;
constexpr std::size_t kVertexBytes = 3 * sizeof(double) + sizeof(Colour) + sizeof(std::int32_t);

/// What takes a block's x or y back to its room's. A block has that coordinate twice, centred and
/// as a fraction of the room, so the two ranges give the room's size. Zero for any other cloud.
double block_shift(const CloudFiles::Cloud& cloud, std::size_t axis) {
  constexpr std::size_t kChannels = 9;
  if (cloud.source.empty() || cloud.values.size() != kChannels * cloud.labels.size()) return 0;
  const float* low = &cloud.values[axis];
  const float* high = low;
  for (std::size_t i = axis; i < cloud.values.size(); i += kChannels) {
    if (cloud.values[i] < *low) low = &cloud.values[i];
    if (cloud.values[i] > *high) high = &cloud.values[i];
  }
  const double fraction = double{high[6]} - low[6];
  return fraction > 0 ? low[6] * (double{*high} - *low) / fraction - *low : 0;
}

/// A source may be a path, or hold anything.
std::string file_stem(std::string source) {
  constexpr std::size_t kLongest = 200;
  std::ranges::replace_if(
      source, [](unsigned char c) { return c == '/' || c == '\\' || c < ' '; }, '_');
  if (source.starts_with('.')) source.front() = '_';
  return std::filesystem::path(source.substr(0, kLongest)).stem();
}

template <class Value>
void append_bytes(std::string& bytes, const Value& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

struct PredictionFile::State {
  explicit State(const std::filesystem::path& path) : staged(path) {}

  Staged staged;
  std::optional<hdf5::Writer> file;
  std::int64_t labels_per_sample = 1;
};

PredictionFile::PredictionFile(const std::filesystem::path& path, const Shape& shape)
    : state_(std::make_unique<State>(path)) {
  const hdf5::Lock lock;
  const Shape positions(shape.begin(), shape.end() - 1);
  state_->labels_per_sample = element_count(positions);
  hdf5::Writer& file = state_->file.emplace(state_->staged.path(), hdf5::Writer::Mode::create);
  file.add_attribute("/", kVersionAttribute, H5T_NATIVE_INT32, {}, &kPredictionVersion);
  file.add_data_set("logits", H5T_NATIVE_FLOAT, shape);
  file.add_data_set("label", H5T_NATIVE_INT32, positions);
}

PredictionFile::~PredictionFile() = default;

void PredictionFile::append(std::span<const float> logits, std::span<const std::int32_t> labels) {
  const hdf5::Lock lock;
  const std::int64_t samples = std::ssize(labels) / state_->labels_per_sample;
  state_->file.value().append("logits", H5T_NATIVE_FLOAT, samples, logits.data());
  state_->file.value().append("label", H5T_NATIVE_INT32, samples, labels.data());
}

void PredictionFile::commit() {
  state_->file.value().flush();
  state_->file.reset();
  state_->staged.commit();
}

CloudFiles::CloudFiles(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code failure;
  std::filesystem::create_directories(folder_, failure);
  if (failure) refuse(folder_, "it cannot be created: " + failure.message());
}

void CloudFiles::add(const Cloud& cloud) {
  const std::string source =
      cloud.source.empty() ? fmt::format("sample_{}", clouds_) : cloud.source;
  ++clouds_;
  if (source != source_) flush();
  source_ = source;
  const std::size_t channels = cloud.values.size() / cloud.labels.size();
  const std::array shift{block_shift(cloud, 0), block_shift(cloud, 1), 0.0};
  for (std::size_t point = 0; point < cloud.labels.size(); ++point) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double stored = axis < channels ? cloud.values[point * channels + axis] : 0;
      append_bytes(vertices_,
                   cloud.placement.origin[axis] + shift[axis] + cloud.placement.scale * stored);
    }
    append_bytes(vertices_, label_colour(cloud.labels[point]));
    append_bytes(vertices_, cloud.labels[point]);
  }
}

void CloudFiles::flush() {
  if (vertices_.empty()) return;
  std::string stem = file_stem(source_);
  while (++names_[stem] > 1) stem += fmt::format("_{}", names_[stem]);
  replace_text(folder_ / (stem + ".ply"),
               fmt::format("ply\nformat binary_little_endian 1.0\nelement vertex {}\n"
                           "property double x\nproperty double y\nproperty double z\n"
                           "property uchar red\nproperty uchar green\nproperty uchar blue\n"
                           "property int label\nend_header\n",
                           vertices_.size() / kVertexBytes) +
                   vertices_);
  vertices_.clear();
}

}  // namespace overspill::io
