// Finding raw files, and reading their classes and splits from their folders.
#pragma once

#include <functional>

#include "io/prepare.hpp"
#include "io/sampling.hpp"

namespace overspill::io {

/// What becomes one sample, or one scan's blocks.
struct Source {
  std::string path;  ///< A file, or the folder of a clip or a room.
  std::string name;  ///< The same, from the source folder.
  std::vector<std::string> files;
  std::string category;  ///< Its class folder, if it has one.
  std::optional<bool> is_test;
  /// It is the source before it in another format, and is used only if that cannot be read.
  bool stands_in = false;

  /// A function of the seed and the name alone, so other files and threads change nothing.
  [[nodiscard]] Random random(std::uint64_t seed) const;
};

using FileTest = std::function<bool(const std::filesystem::path&)>;

/// In natural order, without hidden files, READMEs, prepared data sets, or what operating systems
/// leave behind.
std::vector<std::string> find_raw_files(const std::filesystem::path& root, const FileTest& wanted);

/// One source for each value that `owner` takes on the files: the file, or a folder above it.
std::vector<Source> group_sources(
    const std::filesystem::path& root, const std::vector<std::string>& files,
    const std::function<std::filesystem::path(const std::filesystem::path&)>& owner = {});

/// The distinct categories, in natural order.
std::vector<std::string> categories_of(const std::vector<Source>& sources);

/// Drops the sources that lie in no class folder, and lists those that may be data. Refuses to drop
/// all, or splits that share no class.
void require_categories(std::vector<Source>& sources, const Preparation& options,
                        PreparedData& outcome, const std::string& remedy);

/// Makes every source one for testing, of one class.
void mark_unlabelled(std::vector<Source>& sources);

/// Settles every source's split. If none is for testing, a seeded share of each category is.
void settle_splits(std::vector<Source>& sources, const Preparation& options, PreparedData& outcome);

}  // namespace overspill::io
