#include "io/data_set.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "files.hpp"
#include "io/text.hpp"
#include "labelling.hpp"
#include "listing.hpp"
#include "shard.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kMostClasses = 1'000'000;

struct Runs {
  std::vector<Run> train;
  std::vector<Run> test;
  std::vector<std::string> train_names;
  std::vector<std::string> test_names;
};

std::vector<Run> open_shards(const std::vector<fs::path>& files, const OpenOptions& options) {
  std::vector<Run> runs;
  for (const fs::path& file : files) {
    auto shard = std::make_shared<Shard>(file, options);
    if (shard->size() > 0) runs.push_back({shard, 0, shard->size()});
  }
  return runs;
}

std::string describe_samples(const Shard& shard) {
  return fmt::format("{} {} with {} labels", fmt::join(shard.sample_shape(), " x "),
                     shard.holds_bytes() ? "uint8" : "floats", shard.labels_per_sample());
}

/// Rooms are named as Area_5_office_1 is.
bool lies_in_area(const Line& room, std::int64_t area) {
  return (room.text + "_").starts_with(fmt::format("Area_{}_", area));
}

/// Sends each block to the test split if its room lies in `area`.
Runs split_by_area(const std::vector<Run>& all, const fs::path& room_list, std::int64_t area) {
  const std::vector<Line> rooms = read_entries(room_list);
  std::size_t blocks = 0;
  for (const Run& run : all) blocks += run.count;
  if (rooms.size() != blocks) {
    refuse(room_list,
           fmt::format("it names {} rooms, but the shards hold {} blocks", rooms.size(), blocks));
  }
  Runs runs;
  auto room = rooms.begin();
  for (const Run& whole : all) {
    for (std::int64_t row = 0; row < whole.count; ++row, ++room) {
      auto& split = lies_in_area(*room, area) ? runs.test : runs.train;
      (&split == &runs.test ? runs.test_names : runs.train_names).push_back(room->text);
      const bool continues = !split.empty() && split.back().shard == whole.shard &&
                             split.back().first + split.back().count == row;
      if (!continues) split.push_back({whole.shard, row, 0});
      ++split.back().count;
    }
  }
  if (runs.test.empty()) refuse(room_list, fmt::format("no room lies in Area_{}", area));
  if (runs.train.empty()) refuse(room_list, fmt::format("every room lies in Area_{}", area));
  return runs;
}

bool was_cut_for_training(const fs::path& folder, std::int64_t area) {
  if (!fs::exists(folder / kTrainSources)) return false;
  const std::vector<Line> rooms = read_entries(folder / kTrainSources);
  return std::ranges::any_of(rooms, [&](const Line& room) { return lies_in_area(room, area); });
}

/// What the first of the `lists` that has a line for each sample calls them, or else nothing.
std::vector<std::string> source_names(const std::vector<Run>& runs, const fs::path& folder,
                                      std::initializer_list<const char*> lists) {
  std::size_t samples = 0;
  for (const Run& run : runs) samples += run.count;
  for (const char* list : lists) {
    std::vector<std::string> names;
    try {
      for (Line& line : read_entries(folder / list)) names.push_back(std::move(line.text));
    } catch (const std::invalid_argument&) {
      continue;  // Names are a nicety.
    }
    if (names.size() == samples) return names;
  }
  return {};
}

/// The stored scaling of bytes, or what replaces it.
Scaling choose_scaling(const Shard& shard, const Scaling& given) {
  Scaling scaling = shard.scaling();
  if (!shard.holds_bytes()) return scaling;
  for (const auto list : {&Scaling::mean, &Scaling::deviation}) {
    std::vector<float>& own = scaling.*list;
    const std::vector<float>& other = given.*list;
    if (other.size() > 1 && other.size() != own.size()) {
      refuse(shard.path(),
             fmt::format("its samples have {} channels, but the mean or deviation is for {}",
                         own.size(), other.size()));
    }
    for (std::size_t c = 0; c < own.size() && !other.empty(); ++c) own[c] = other[c % other.size()];
  }
  return scaling;
}

/// A small split stays in memory. A large one that is compressed is unpacked to the disk, once.
void choose_keeping(const std::vector<Run>& runs, const OpenOptions& options,
                    std::uint64_t& spooled_bytes, std::vector<std::string>& warnings) {
  std::set<Shard*> shards;
  std::uint64_t bytes = 0;
  std::uint64_t packed_bytes = 0;
  for (const Run& run : runs) {
    if (!shards.insert(run.shard.get()).second) continue;
    bytes += run.shard->stored_bytes();
    packed_bytes += run.shard->is_packed() ? run.shard->stored_bytes() : 0;
  }
  const bool in_memory = bytes <= options.cache_bytes;
  const std::shared_ptr<Spool> spool =
      in_memory || packed_bytes == 0 ? nullptr : Spool::open(spooled_bytes + packed_bytes);
  if (spool) spooled_bytes += packed_bytes;
  if (!in_memory && packed_bytes > 0 && !spool) {
    warnings.push_back(
        fmt::format("{} has no room to unpack {} MiB of compressed shards, so they will load "
                    "slowly; set TMPDIR to a larger disk",
                    Spool::folder().string(), (packed_bytes >> 20U) + 1));
  }
  for (Shard* shard : shards) {
    if (in_memory || (spool && shard->is_packed())) shard->keep(spool);
  }
}

}  // namespace

DataSet open_data_set(const fs::path& path, const OpenOptions& options) {
  if (options.classes && (*options.classes < 1 || *options.classes > kMostClasses)) {
    throw std::invalid_argument(fmt::format("there must be 1 to {} classes", kMostClasses));
  }
  Listing listing = find_files(path, options.test_area.has_value());
  Runs runs{open_shards(listing.train, options), open_shards(listing.test, options)};
  if (runs.train.empty() && options.for_evaluation) std::swap(runs.train, runs.test);
  if (runs.train.empty()) refuse(path, "it holds no training samples");
  std::vector<std::string> warnings = std::move(listing.warnings);
  Shard& first = *runs.train.front().shard;
  if (options.label_key != "label" && !options.without_labels && !listing.class_names.empty() &&
      first.other_label_keys().contains("label")) {
    warnings.push_back(fmt::format(
        "the list of classes is taken to be for 'label', so the classes of '{}' go by number",
        options.label_key));
    listing.class_names.clear();
  }
  Labelling labelling = choose_labelling(path, listing.class_names, options, warnings);
  labelling.has_void = first.has_void_label();
  if (labelling.has_void && !labelling.ignored) labelling.ignored = -1;

  const auto named = static_cast<std::int64_t>(listing.class_names.size());
  const auto known_classes =
      named > 0 && (!options.classes || !labelling.renumbered.empty()) ? named : options.classes;
  const bool ignores_a_class = labelling.ignored >= 0 && labelling.ignored < named;
  const auto stored_ignored =
      ignores_a_class && known_classes == named ? std::nullopt : labelling.ignored;
  Shard::LabelRange labels{kMostClasses, 0};
  for (const auto* split : {&runs.train, &runs.test}) {
    for (const Run& run : *split) {
      if (describe_samples(*run.shard) != describe_samples(first)) {
        refuse(run.shard->path(), fmt::format("its samples are {}, but those of {} are {}",
                                              describe_samples(*run.shard), first.path().string(),
                                              describe_samples(first)));
      }
      const Shard::LabelRange range =
          run.shard->check_labels(known_classes.value_or(kMostClasses), stored_ignored);
      warnings.insert(warnings.end(), run.shard->warnings().begin(), run.shard->warnings().end());
      labels = {std::min(labels.least, range.least), std::max(labels.greatest, range.greatest)};
    }
  }
  std::int64_t classes = known_classes.value_or(labels.greatest + 1);
  if (!options.class_names.empty()) {
    listing.class_names = options.class_names;
    classes = std::ssize(options.class_names);
  }
  const Scaling scaling = choose_scaling(first, options.scaling);

  if (!known_classes && labels.least > (labelling.ignored == 0 ? 1 : 0)) {
    warnings.push_back(
        fmt::format("the labels run from {} to {}, but classes count from 0, so "
                    "there are {} classes and some are empty",
                    labels.least, labels.greatest, classes));
  }
  if (named > 0 && classes > labels.greatest + 1 && !options.classes && !options.for_evaluation) {
    warnings.push_back(
        fmt::format("{} classes are named, from '{}' on, but the highest label is {}", named,
                    listing.class_names.front(), labels.greatest));
  }
  if (std::ssize(listing.class_names) != classes) listing.class_names.clear();
  if (options.test_area) {
    runs = split_by_area(runs.train, listing.folder / kRoomList, *options.test_area);
    if (was_cut_for_training(listing.folder, *options.test_area)) {
      warnings.push_back(
          fmt::format("Area_{0} was prepared for training, so its blocks may overlap; for a true "
                      "score, prepare with --test-area {0}",
                      *options.test_area));
    }
  } else if (options.for_evaluation) {
    runs.train_names =
        source_names(runs.train, listing.folder, {kTrainSources, kTestSources, kRoomList});
    runs.test_names = source_names(runs.test, listing.folder, {kTestSources});
  } else if (runs.test.empty() && fs::exists(listing.folder / kRoomList)) {
    warnings.emplace_back("no test area was given, so every room is used for training");
  }

  std::uint64_t spooled_bytes = 0;
  for (const auto* split : {&runs.train, &runs.test})
    choose_keeping(*split, options, spooled_bytes, warnings);
  std::optional<Split> test;
  if (!runs.test.empty())
    test.emplace(std::move(runs.test), scaling, labelling, std::move(runs.test_names));
  return {Split(std::move(runs.train), scaling, labelling, std::move(runs.train_names)),
          std::move(test),
          classes,
          std::move(listing.class_names),
          scaling,
          std::move(warnings),
          labelling.ignored};
}

}  // namespace overspill::io
