#include "io/prepare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "files.hpp"
#include "idx.hpp"
#include "io/text.hpp"
#include "listing.hpp"
#include "shard.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kShardBytes = std::int64_t{64} << 20U;

struct IdxPair {
  fs::path images;
  fs::path labels;
};

bool contains(const std::string& text, const char* word) {
  return text.find(word) != std::string::npos;
}

/// The files of each split, by names such as train-images-idx3-ubyte.gz and t10k-labels.idx1-ubyte.
std::map<std::string, IdxPair> find_idx_files(const fs::path& source) {
  std::map<std::string, IdxPair> splits;
  for (const fs::path& file : files_in(source)) {
    const std::string name = lower_case_name(file);
    const bool is_images = contains(name, "images");
    if ((!contains(name, "idx") && !contains(name, "ubyte")) ||
        is_images == contains(name, "labels")) {
      continue;
    }
    const bool is_test = contains(name, "t10k") || contains(name, "test") || contains(name, "val");
    IdxPair& pair = splits[is_test ? "test" : "train"];
    fs::path& chosen = is_images ? pair.images : pair.labels;
    if (chosen.empty()) {
      chosen = file;
    } else if (name !=
               lower_case_name(chosen) + ".gz") {  // An archive beside its content is usual.
      refuse(source, fmt::format("both {} and {} could be meant; keep one data set in the folder",
                                 chosen.filename().string(), file.filename().string()));
    }
  }
  if (!splits.contains("train")) {
    refuse(source,
           "expected IDX files here, such as train-images-idx3-ubyte.gz and "
           "train-labels-idx1-ubyte.gz");
  }
  for (const auto& [split, pair] : splits) {
    if (pair.images.empty()) refuse(pair.labels, "there is no file of images to go with it");
    if (pair.labels.empty()) refuse(pair.images, "there is no file of labels to go with it");
  }
  return splits;
}

/// Height, width and channels.
Shape image_shape(const IdxReader& images, const fs::path& path) {
  Shape shape = images.item_shape();
  if (shape.size() == 2) shape.push_back(1);
  if (shape.size() != 3) refuse(path, "it does not hold images, which have 3 or 4 axes");
  if (images.size() == 0) refuse(path, "it holds no images");
  return shape;
}

std::int64_t shard_size(const IdxReader& images) { return kShardBytes / images.item_bytes(); }

struct ImageFormat {
  Shape shape;
  Scaling scaling;
};

ImageFormat measure(const fs::path& path) {
  IdxReader images(path);
  ImageFormat format{.shape = image_shape(images, path)};
  const auto channels = static_cast<std::size_t>(format.shape.back());
  std::vector<std::uint64_t> sums(channels);
  std::vector<std::uint64_t> squares(channels);
  for (std::vector<std::uint8_t> pixels; !(pixels = images.read(shard_size(images))).empty();) {
    for (std::size_t c = 0; c < channels; ++c) {
      for (std::size_t i = c; i < pixels.size(); i += channels) {
        sums[c] += pixels[i];
        squares[c] += std::uint64_t{pixels[i]} * pixels[i];
      }
    }
  }
  const auto count = static_cast<double>(images.size() * format.shape[0] * format.shape[1]);
  for (std::size_t c = 0; c < channels; ++c) {
    const double mean = static_cast<double>(sums[c]) / count;
    const double variance = static_cast<double>(squares[c]) / count - mean * mean;
    format.scaling.mean.push_back(static_cast<float>(mean / 255));
    format.scaling.deviation.push_back(variance > 0 ? static_cast<float>(std::sqrt(variance) / 255)
                                                    : 1);
  }
  return format;
}

void write_shard(const fs::path& path, const ImageFormat& format,
                 const std::vector<std::uint8_t>& pixels, const std::vector<std::uint8_t>& labels) {
  Shape shape = format.shape;
  shape.insert(shape.begin(), static_cast<std::int64_t>(labels.size()));
  hdf5::Writer shard(path);
  shard.add_attribute("/", kVersionAttribute, H5T_NATIVE_INT32, {}, &kShardVersion);
  shard.add_data_set("data", H5T_NATIVE_UINT8, shape, pixels.data());
  shard.add_attribute("data", "mean", H5T_NATIVE_FLOAT, {shape.back()}, format.scaling.mean.data());
  shard.add_attribute("data", "std", H5T_NATIVE_FLOAT, {shape.back()},
                      format.scaling.deviation.data());
  shard.add_data_set("label", H5T_NATIVE_UINT8, {shape[0]}, labels.data());
  shard.flush();
}

/// Writes a split's shards and their list, adds its classes, and returns its size.
std::int64_t write_split(const std::string& split, const IdxPair& files, const ImageFormat& format,
                         const fs::path& folder, std::vector<std::string>& classes) {
  IdxReader images(files.images);
  IdxReader labels(files.labels);
  if (image_shape(images, files.images) != format.shape) {
    refuse(files.images, "its images differ in size from the training images");
  }
  if (labels.item_bytes() != 1 || labels.size() != images.size()) {
    refuse(files.labels, fmt::format("it holds {} labels for {} images",
                                     labels.size() * labels.item_bytes(), images.size()));
  }
  std::vector<std::string> names;
  for (std::vector<std::uint8_t> part; !(part = labels.read(shard_size(images))).empty();) {
    names.push_back(fmt::format("images_{}{}.h5", split, names.size()));
    write_shard(folder / names.back(), format, images.read(shard_size(images)), part);
    const std::size_t highest = *std::max_element(part.begin(), part.end());
    while (classes.size() <= highest) classes.push_back(std::to_string(classes.size()));
  }
  write_entries(folder / (split == "train" ? kTrainList : kTestList), names);
  return images.size();
}

}  // namespace

Prepared prepare_idx_images(const fs::path& source, const fs::path& out) {
  std::error_code failure;
  if (fs::exists(out, failure) && !(fs::is_directory(out) && fs::is_empty(out))) {
    refuse(out, "something is there already; remove it, or choose another folder");
  }
  const std::map<std::string, IdxPair> splits = find_idx_files(source);
  const ImageFormat format = measure(splits.at("train").images);

  Staged staged(out);
  fs::create_directories(staged.path(), failure);
  if (failure) refuse(out, "it cannot be created: " + failure.message());
  Prepared prepared;
  for (const auto& [split, files] : splits) {
    (split == "train" ? prepared.train_samples : prepared.test_samples) =
        write_split(split, files, format, staged.path(), prepared.classes);
  }
  write_entries(staged.path() / kClassList, prepared.classes);
  staged.commit();
  return prepared;
}

}  // namespace overspill::io
