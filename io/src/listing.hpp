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

/// Whether no such file exists, and its name is a shell pattern for some of its folder's.
bool is_shard_pattern(const std::filesystem::path& path);

/// The files of a data set, none of them opened yet.
struct Listing {
  std::filesystem::path folder;
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> test;
  std::vector<std::string> class_names;
  std::vector<std::string> warnings;  ///< What was guessed from the files' names.
};

/// `path` is a folder, a list file, one shard or a pattern. With `by_area`, all shards are listed
/// for training, in the order that the room list follows.
Listing find_files(const std::filesystem::path& path, bool by_area);

}  // namespace overspill::io
