#include "listing.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "files.hpp"
#include "io/text.hpp"
#include "shard_names.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

/// The public lists carry a folder prefix that is usually stale, or relative to the parent folder.
std::vector<fs::path> read_list(const fs::path& list) {
  const fs::path folder = list.parent_path();
  std::vector<fs::path> shards;
  for (Line& line : read_entries(list)) {
    std::replace(line.text.begin(), line.text.end(), '\\', '/');
    const fs::path entry = line.text;
    const std::vector places{folder / entry, folder / entry.filename(), folder / ".." / entry};
    const auto found = std::ranges::find_if(places, is_there);
    if (found == places.end()) {
      refuse(list, fmt::format("line {} names '{:.200}', but there is no such file", line.number,
                               line.text));
    }
    shards.push_back(*found);
  }
  return shards;
}

void list_folder(Listing& listing, bool by_area) {
  const fs::path& folder = listing.folder;
  const bool has_train_list = is_there(folder / kTrainList);
  const bool has_test_list = is_there(folder / kTestList);
  if (is_there(folder / kAllList) && (by_area || !has_train_list)) {
    listing.train = read_list(folder / kAllList);
    return;
  }
  if (by_area) refuse(folder, fmt::format("a test area needs {} and {}", kAllList, kRoomList));
  if (has_train_list) listing.train = read_list(folder / kTrainList);
  if (has_test_list) listing.test = read_list(folder / kTestList);
  if (has_train_list && has_test_list) return;

  std::set<fs::path> listed;
  for (const fs::path& file : has_train_list ? listing.train : listing.test)
    listed.insert(file.filename());
  std::vector<fs::path> files = files_in(folder);
  std::erase_if(files, [&](const fs::path& file) {
    return !named_as_shard(file) || listed.contains(file.filename());
  });
  NamedShards named = split_shards_by_name(files, Variants::take_plain);
  if (!has_train_list) listing.train = std::move(named.train);
  if (!has_test_list) listing.test = std::move(named.test);
  listing.warnings = std::move(named.guesses);
  if (listing.train.empty() && listing.test.empty() && !has_train_list && !has_test_list) {
    refuse(folder, fmt::format("expected {}, {} or files named *train*.h5 here. Raw files need "
                               "'overspill prepare' first",
                               kTrainList, kAllList));
  }
}

void list_pattern(Listing& listing, const fs::path& pattern) {
  std::vector<fs::path> files = files_in(listing.folder);
  std::erase_if(files, [&](const fs::path& file) {
    return !named_as_shard(file) ||
           fnmatch(pattern.filename().c_str(), file.filename().c_str(), 0) != 0;
  });
  NamedShards named = split_shards_by_name(files, Variants::take_all);
  if (named.train.empty() && named.test.empty())
    refuse(pattern, "it matches no .h5 file with 'train' or 'test' in its name");
  listing = {listing.folder, named.train, named.test, {}, named.guesses};
}

}  // namespace

bool named_as_shard(const fs::path& path) { return name_ends_in(path, {".h5", ".hdf5", ".hdf"}); }

bool is_shard_pattern(const fs::path& path) {
  return path.filename().native().find_first_of("*?[") != std::string::npos && !is_there(path);
}

Listing find_files(const fs::path& path, bool by_area) {
  Listing listing;
  std::error_code unreachable;
  if (fs::is_directory(path, unreachable)) {
    listing.folder = path;
    list_folder(listing, by_area);
  } else if (is_shard_pattern(path) && !by_area) {
    listing.folder = fs::absolute(path).parent_path();
    list_pattern(listing, path);
  } else {
    require_file(path);
    listing.folder = path.parent_path();
    const bool is_shard = named_as_shard(path) || first_bytes(path, 4) == "\x89HDF";
    listing.train = is_shard ? std::vector{path} : read_list(path);
    if (path.filename() == kTrainList && !by_area && is_there(listing.folder / kTestList)) {
      listing.test = read_list(listing.folder / kTestList);
    }
  }
  for (const char* name : {kClassList, "shape_names.txt"}) {
    if (!listing.class_names.empty() || !is_there(listing.folder / name)) continue;
    for (Line& line : read_entries(listing.folder / name)) {
      listing.class_names.push_back(std::move(line.text));
    }
  }
  return listing;
}

}  // namespace overspill::io
