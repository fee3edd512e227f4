#include <fmt/format.h>

#include "idx.hpp"
#include "images/image.hpp"
#include "io/names.hpp"
#include "prepare/images.hpp"
#include "prepare/pipeline.hpp"
#include "prepare/pixel_sums.hpp"
#include "prepare/set_writer.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

struct IdxPair {
  fs::path images;
  fs::path labels;
};

bool contains(const std::string& text, const char* word) {
  return text.find(word) != std::string::npos;
}

/// By whether they are for testing.
std::map<bool, IdxPair> pair_files(const fs::path& source, const std::vector<std::string>& files) {
  std::map<bool, IdxPair> splits;
  for (const fs::path file : files) {
    const std::string name = lower_case_name(file);
    const std::optional<SplitName> split = as_split_name(file.filename(), Validation::is_test);
    if (split && split->names_both && contains(name, "test"))
      refuse(file, "its name has both 'train' and 'test'; rename it to say which it is");
    // A word inside another tells only beside a file for training.
    IdxPair& pair = splits[contains(name, "t10k") ||
                           (split && split->is_test && (split->is_whole_word || files.size() > 2))];
    fs::path& chosen = contains(name, "images") ? pair.images : pair.labels;
    if (chosen.empty()) {
      chosen = file;
    } else if (name !=
               lower_case_name(chosen) + ".gz") {  // An archive beside its content is usual.
      refuse(source,
             fmt::format("both {} and {} could be meant; choose one data set with --include",
                         chosen.string(), file.string()));
    }
  }
  if (!splits.contains(false))
    refuse(source, "expected IDX files for training, such as train-images-idx3-ubyte.gz");
  for (const auto& [is_test, pair] : splits) {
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

/// Each channel is scaled as a grey image.
std::vector<std::uint8_t> resized(const std::vector<std::uint8_t>& pixels, const Shape& shape,
                                  std::int64_t size) {
  const std::size_t channels = shape[2];
  std::vector<std::uint8_t> result(size * size * channels);
  for (std::size_t c = 0; c < channels; ++c) {
    Image grey{shape[0], shape[1], std::vector<std::uint8_t>(shape[0] * shape[1] * 3)};
    for (std::size_t i = 0; i < grey.pixels.size(); ++i)
      grey.pixels[i] = pixels[i / 3 * channels + c];
    const Image square = fit_square(grey, size);
    for (std::size_t i = 0; i < square.pixels.size(); i += 3)
      result[i / 3 * channels + c] = square.pixels[i];
  }
  return result;
}

/// A source for each image, with its label as its category.
void add_sources(const IdxPair& files, bool is_test, std::vector<Source>& sources) {
  const IdxReader images(files.images);
  IdxReader labels(files.labels);
  if (labels.item_bytes() != 1 || labels.size() != images.size()) {
    refuse(files.labels, fmt::format("it holds {} labels for {} images",
                                     labels.size() * labels.item_bytes(), images.size()));
  }
  const std::size_t first = sources.size();
  for (std::vector<std::uint8_t> part; !(part = labels.read(65536)).empty();) {
    for (const int label : part) {
      sources.push_back(
          {.name = fmt::format("{}:{}", files.images.filename().string(), sources.size() - first),
           .category = std::to_string(label),
           .is_test = is_test});
    }
  }
}

}  // namespace

bool is_idx_file(const fs::path& path) {
  const std::string name = lower_case_name(path);
  return (contains(name, "idx") || contains(name, "ubyte")) &&
         contains(name, "images") != contains(name, "labels") && !is_image_file(path);
}

PreparedData prepare_idx_images(const Preparation& options, const std::vector<std::string>& files) {
  const std::map<bool, IdxPair> splits = pair_files(options.source, files);
  const fs::path& first = splits.at(false).images;
  const Shape stored = image_shape(IdxReader(first), first);
  const Shape shape{options.size.value_or(stored[0]), options.size.value_or(stored[1]), stored[2]};
  PreparedData outcome;
  std::vector<Source> sources;
  for (const auto& [is_test, pair] : splits) add_sources(pair, is_test, sources);
  settle_splits(sources, options, outcome);

  ClassTable table(options.classes_file);
  SetWriter writer(options, "images_");
  PixelSums sums(shape[2]);
  auto source = sources.begin();
  for (const auto& split : splits) {
    IdxReader images(split.second.images);
    if (image_shape(images, split.second.images) != stored)
      refuse(split.second.images, "its images differ in size from the training images");
    for (std::vector<std::uint8_t> pixels; !(pixels = images.read(1)).empty();) {
      if (shape != stored) pixels = resized(pixels, stored, shape[0]);
      if (!source->is_test.value()) sums.add(pixels);
      writer.add(*source->is_test, source->name, {{"data", Row::Type::uint8, shape, pixels.data()}},
                 {table.code(std::stoi(source->category))});
      report_progress(options, ++source - sources.begin(), std::ssize(sources));
    }
  }
  writer.finish(table, {}, sums.scaling(), outcome);
  return outcome;
}

}  // namespace overspill::io
