#include "prepare/kinds.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "files.hpp"
#include "images/image.hpp"
#include "io/names.hpp"
#include "prepare/labelled_points.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSeparators = "_-. ";

std::string without_extension(const std::string& file) {
  return fs::path(file).replace_extension();
}

/// The stem of the image that a file would be the mask of, if its name or folder calls it one.
std::optional<std::string> masked_stem(const fs::path& file) {
  const std::string stem = file.stem();
  for (std::size_t cut = stem.size(); cut > 0;) {
    cut = stem.find_last_of(kSeparators, cut - 1);
    if (cut == std::string::npos) break;
    if (names_masks(stem.substr(cut))) return stem.substr(0, cut);
  }
  for (const fs::path& folder : file.parent_path()) {
    if (names_masks(folder)) return stem;
  }
  return std::nullopt;
}

/// A mask has a few flat colours, even as a JPEG. A photograph of a face mask has not.
bool looks_like_mask(const std::string& file) {
  constexpr std::size_t kMostColours = 32;
  std::unordered_map<std::uint32_t, std::size_t> counts;
  Image image;
  Reading().attempt(file, [&] { image = read_image(file).image; });
  for (std::size_t i = 0; i < image.pixels.size(); i += 3)
    ++counts[image.pixels[i] << 16U | image.pixels[i + 1] << 8U | image.pixels[i + 2]];
  std::vector<std::size_t> areas;
  areas.reserve(counts.size());
  for (const auto& colour : counts) areas.push_back(colour.second);
  std::sort(areas.rbegin(), areas.rend());
  areas.resize(kMostColours);
  return 10 * std::accumulate(areas.begin(), areas.end(), std::size_t{0}) >=
         3 * image.pixels.size();
}

/// Judges by a few of them.
bool look_like_masks(const std::vector<std::string>& files) {
  constexpr std::size_t kProbes = 5;
  int votes = 0;
  for (std::size_t i = 0; i < files.size(); i += files.size() / kProbes + 1)
    votes += looks_like_mask(files[i]) ? 1 : -1;
  return votes > 0;
}

std::size_t count_classes(const std::vector<std::string>& files, const Preparation& options) {
  return categories_of(group_sources(options.source, files)).size();
}

}  // namespace

bool names_masks(const std::string& name) {
  static const std::set<std::string> usual{
      "mask",    "masks",        "label",         "labels", "annotation", "annotations",
      "gt",      "groundtruth",  "truth",         "seg",    "segs",       "trimap",
      "trimaps", "segmentation", "segmentations", "ann",    "anns",       "manual"};
  const std::vector<std::string> words = words_of(name);
  return std::ranges::any_of(words, [](const std::string& word) { return usual.contains(word); });
}

void keep_included(std::vector<std::string>& files, const Preparation& options) {
  if (options.include.empty() || files.empty()) return;
  std::erase_if(files, [&](const fs::path& file) {
    const std::string name = file.lexically_relative(options.source);
    bool selected = options.include.front().starts_with('!');
    for (const std::string& pattern : options.include) {
      const bool takes_out = pattern.starts_with('!');
      if (fnmatch(pattern.c_str() + (takes_out ? 1 : 0), name.c_str(), 0) == 0)
        selected = !takes_out;
    }
    return !selected;
  });
  if (files.empty())
    refuse(options.source, "--include matches none of its files, whose paths count from here");
}

void drop_label_clouds(std::vector<std::string>& files) {
  const std::unordered_set<std::string> all(files.begin(), files.end());
  std::erase_if(files, [&](const std::string& file) {
    return is_label_cloud(file) &&
           all.contains(without_extension(without_extension(file)) + ".ply");
  });
}

void drop_masks(std::vector<std::string>& files, const Preparation& options,
                PreparedData& outcome) {
  if (!options.include.empty()) return;
  const auto stem_of = [&](const fs::path& file) {
    return masked_stem(file.lexically_relative(options.source));
  };
  std::vector<std::string> named;  // As masks are.
  std::vector<std::string> images;
  std::unordered_set<std::string> stems;
  for (const std::string& file : files) (stem_of(file) ? named : images).push_back(file);
  for (const fs::path image : images) stems.insert(image.stem());
  std::vector<std::string> masks;
  std::ranges::copy_if(named, std::back_inserter(masks),
                       [&](const std::string& file) { return stems.contains(*stem_of(file)); });
  const bool are_paired_by_name = !masks.empty();
  if (!are_paired_by_name) masks = named;
  if (images.empty() || !look_like_masks(masks)) return;

  // Among drawings, flat colours tell nothing, and "mask" may be one class of several.
  const std::size_t classes_left = count_classes(images, options);
  const bool is_a_class = classes_left >= 2 && classes_left < count_classes(files, options);
  const bool are_masks = look_like_masks(images)
                             ? are_paired_by_name && !is_a_class
                             : are_paired_by_name || masks.size() % images.size() == 0;
  if (!are_masks) {
    outcome.warnings.push_back(fmt::format(
        "{} files, such as {}, may be masks, but are taken as images; to leave them out, add "
        "--include '!PATTERN'",
        masks.size(), masks.front()));
    return;
  }
  const std::unordered_set<std::string> dropped(masks.begin(), masks.end());
  std::erase_if(files, [&](const std::string& file) { return dropped.contains(file); });
  const std::string guess = fmt::format("{} files, such as {}, are taken for the images' masks",
                                        masks.size(), masks.front());
  const char* remedy = "If they are images too, add --include '*'";
  if (!options.unlabelled && count_classes(files, options) < 2) {
    refuse(options.source,
           fmt::format("{}, so this is a segmentation set, which needs --masks and their "
                       "folder. {}",
                       guess, remedy));
  }
  outcome.warnings.push_back(fmt::format("{}, and are left out. {}", guess, remedy));
}

void mark_other_formats(std::vector<Source>& sources, const Preparation& options) {
  if (!options.include.empty()) return;
  // What scanners and modellers write comes first. LAS is last, since it has a label for each point
  // whether or not anyone filled it in.
  const auto rank = [](const Source& source) {
    static const std::vector<std::string> usual{".off", ".obj", ".ply", ".pcd", ".pts", ".xyz",
                                                ".txt", ".csv", ".tsv", ".npy", ".las", ".laz"};
    return std::find(usual.begin(), usual.end(),
                     lower_case_name(fs::path(source.path).extension())) -
           usual.begin();
  };
  std::unordered_map<std::string, std::size_t> first_places;
  std::vector<std::tuple<std::size_t, std::ptrdiff_t, std::size_t>> order;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    order.emplace_back(
        first_places.try_emplace(without_extension(sources[i].path), i).first->second,
        rank(sources[i]), i);
  }
  if (first_places.size() == sources.size()) return;
  std::sort(order.begin(), order.end());
  std::vector<Source> sorted;
  for (std::size_t i = 0; i < order.size(); ++i) {
    sorted.push_back(std::move(sources[std::get<2>(order[i])]));
    sorted.back().stands_in = i > 0 && std::get<0>(order[i]) == std::get<0>(order[i - 1]);
  }
  sources = std::move(sorted);
}

void warn_of_copies(const std::vector<Source>& sources, const Preparation& options,
                    PreparedData& outcome) {
  if (!options.include.empty()) return;
  std::unordered_map<std::string, const Source*> by_stem;
  for (const Source& source : sources) by_stem.emplace(without_extension(source.name), &source);
  std::size_t count = 0;
  std::string example;
  for (const Source& source : sources) {
    const std::string stem = without_extension(source.name);
    const std::size_t cut = stem.find_last_of(std::string(kSeparators) + "/");
    // A number alone makes a series, as in chair_2, and not a copy.
    const bool has_suffix = cut != std::string::npos && stem[cut] != '/' &&
                            stem.find_first_not_of("0123456789", cut + 1) != std::string::npos;
    auto original = by_stem.find(stem);
    if (original->second == &source && has_suffix) original = by_stem.find(stem.substr(0, cut));
    if (source.stands_in || original == by_stem.end() || original->second == &source) continue;
    if (count++ == 0) example = fmt::format("{} beside {}", source.name, original->second->name);
  }
  if (count == 0) return;
  outcome.warnings.push_back(
      fmt::format("{} files are named as copies of others are, such as {}. Each is taken as a "
                  "sample of its own; to leave some out, add --include '!PATTERN'",
                  count, example));
}

}  // namespace overspill::io
