// Which split a shard belongs to, when no list says so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

struct NamedShards {
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> test;
  std::vector<std::string> guesses;  ///< Each says how to choose otherwise.
};

/// What becomes of augmented copies of a data set, and of names that may match by chance.
enum class Variants : std::uint8_t { take_plain, take_all };

/// Keeps the order of `files`. Refuses a name that has both "train" and "test".
NamedShards split_shards_by_name(const std::vector<std::filesystem::path>& files,
                                 Variants variants);

}  // namespace overspill::io
