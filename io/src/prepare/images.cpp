#include <fmt/format.h>

#include <fstream>

#include "images/image.hpp"
#include "prepare/idx_images.hpp"
#include "prepare/kinds.hpp"
#include "prepare/layout.hpp"
#include "prepare/masks.hpp"
#include "prepare/pixel_sums.hpp"
#include "prepare/set_writer.hpp"
#include "prepare/whole_images.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kUsualSize = 224;

/// Other formats of pictures count too, so that they are listed as skipped and not passed over.
bool may_be_image(const fs::path& path) {
  const std::string name = lower_case_name(path);
  for (const char* extension : {".heic", ".avif", ".ppm", ".pgm"}) {
    if (name.ends_with(extension)) return true;
  }
  if (path.has_extension()) return is_image_file(path);
  std::error_code unreadable;
  std::string head(16, '\0');
  if (fs::is_regular_file(path, unreadable))
    std::ifstream(path).read(head.data(), std::ssize(head));
  return starts_as_image(head);
}

/// Small images, such as CIFAR's, are not worth enlarging.
std::int64_t choose_size(const std::vector<std::string>& files, PreparedData& outcome) {
  constexpr std::size_t kProbes = 16;
  std::int64_t size = 0;
  for (std::size_t i = 0; i < files.size(); i += files.size() / kProbes + 1) {
    Reading().attempt(files[i], [&] {
      const Image image = read_image(files[i]).image;
      size = std::max(size, std::min(image.height, image.width));
    });
  }
  size = size > 0 ? std::min(size, kUsualSize) : kUsualSize;
  outcome.warnings.push_back(fmt::format("no size was given, so images are {0} x {0}", size));
  return size;
}

/// The middle frame of each equal segment, as TSN tests on.
std::vector<std::uint8_t> read_clip(const Source& clip, std::int64_t segments, std::int64_t size) {
  std::vector<std::uint8_t> pixels;
  for (std::int64_t i = 0; i < segments; ++i) {
    const Image frame = fit_square(
        read_image(clip.files[(2 * i + 1) * clip.files.size() / (2 * segments)]).image, size);
    pixels.insert(pixels.end(), frame.pixels.begin(), frame.pixels.end());
  }
  return pixels;
}

}  // namespace

PreparedData prepare_images(const Preparation& options) {
  std::vector<std::string> files = find_raw_files(options.source, may_be_image);
  std::vector<std::string> idx_files = find_raw_files(options.source, is_idx_file);
  if (!options.segments && !options.unlabelled && !idx_files.empty() &&
      files.size() < idx_files.size()) {
    keep_included(idx_files, options);
    return prepare_idx_images(options, idx_files);
  }
  if (files.empty()) {
    refuse(
        options.source,
        fmt::format(
            "expected IDX files here, such as train-images-idx3-ubyte.gz, or folders of {} files",
            kImageFiles));
  }
  PreparedData outcome;
  if (!options.masks.empty()) {
    write_whole_images(pair_with_masks(files, options.masks, may_be_image, options, outcome),
                       options, outcome);
    return outcome;
  }
  keep_included(files, options);
  drop_masks(files, options, outcome);
  std::vector<Source> sources =
      options.segments ? group_sources(options.source, files,
                                       [](const fs::path& frame) { return frame.parent_path(); })
                       : group_sources(options.source, files);
  if (options.unlabelled) {
    mark_unlabelled(sources);
  } else {
    apply_val_annotations(options.source, sources);
    require_categories(sources, options, outcome,
                       options.segments ? ", with a folder of frames in it for each video" : "");
  }
  if (!options.segments) warn_of_copies(sources, options, outcome);
  settle_splits(sources, options, outcome);
  if (options.full_size) {
    write_whole_images(sources, options, outcome);
    return outcome;
  }
  ClassTable table(options.classes_file);
  table.declare(categories_of(sources));

  SetWriter writer(options, "images_");
  const std::int64_t size = options.size ? *options.size : choose_size(files, outcome);
  Shape shape{size, size, 3};
  if (options.segments) shape.insert(shape.begin(), *options.segments);
  PixelSums sums(3);
  run_pipeline(sources, options, outcome, [&](const Source& source, Reading& reading) {
    reading.write = [&, pixels = options.segments
                                     ? read_clip(source, *options.segments, size)
                                     : fit_square(read_image(source.path).image, size).pixels] {
      if (!source.is_test.value() || options.unlabelled) sums.add(pixels);
      writer.add(*source.is_test, source.name, {{"data", Row::Type::uint8, shape, pixels.data()}},
                 {table.code(source.category)});
    };
  });
  writer.finish(table, {}, sums.scaling(), outcome);
  return outcome;
}

}  // namespace overspill::io
