#include <fmt/format.h>

#include "files.hpp"
#include "images/image.hpp"
#include "prepare/images.hpp"
#include "prepare/kinds.hpp"
#include "prepare/layout.hpp"
#include "prepare/masks.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kUsualSize = 224;

/// Other formats of pictures count too, so that they are listed as skipped and not passed over.
bool may_be_image(const fs::path& path) {
  if (!path.has_extension()) return starts_as_image(first_bytes(path, 16));
  return is_image_file(path) || name_ends_in(path, {".heic", ".avif", ".ppm", ".pgm"});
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
    write_images(pair_with_masks(files, options.masks, may_be_image, options, outcome), options,
                 outcome);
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
  Preparation sized = options;
  if (!options.size && !options.full_size) sized.size = choose_size(files, outcome);
  write_images(std::move(sources), sized, outcome);
  return outcome;
}

}  // namespace overspill::io
