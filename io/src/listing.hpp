#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

inline constexpr const char* kTrainList = "train_files.txt";
inline constexpr const char* kTestList = "test_files.txt";
inline constexpr const char* kAllList = "all_files.txt";
inline constexpr const char* kClassList = "classes.txt";
inline constexpr const char* kRoomList = "room_filelist.txt";
inline constexpr const char* kTrainSources = "train_sources.txt";
inline constexpr const char* kTestSources = "test_sources.txt";

bool named_as_shard(const std::filesystem::path& path);

/// The files of a data set, none of them opened yet.
struct Listing {
  std::filesystem::path folder;
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> test;
  std::vector<std::string> class_names;
};

/// `path` is a folder, a list file or one shard. With `by_area`, all shards are listed for
/// training, in the order that the room list follows.
Listing find_files(const std::filesystem::path& path, bool by_area);

}  // namespace overspill::io
