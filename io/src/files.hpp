#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

/// Throws std::invalid_argument with "path: problem".
[[noreturn]] void refuse(const std::filesystem::path& path, const std::string& problem);

/// Refuses anything but a regular file that can be read.
void require_file(const std::filesystem::path& path);

/// The files of a folder, without hidden ones, with "2" before "10".
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

/// Puts "2" before "10".
bool naturally_before(const std::string& a, const std::string& b);

std::string lower_case(std::string text);
std::string lower_case_name(const std::filesystem::path& path);

/// In either case.
bool name_ends_in(const std::filesystem::path& path, std::initializer_list<const char*> endings);

/// Up to `count` of them. There are none unless it is a regular file that can be read.
std::string first_bytes(const std::filesystem::path& path, std::size_t count);

/// What tells a file from one that replaced it, and from itself once it has been written to.
struct FileIdentity {
  std::uint64_t inode = 0;
  std::int64_t bytes = -1;  ///< Negative if there is no such file.
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;

  bool operator==(const FileIdentity&) const = default;
};
FileIdentity identity_of(const std::filesystem::path& path);

/// Has the disk start on what has been written so far, so that a later flush waits less.
void start_writeback(const std::filesystem::path& path);

/// A file or folder that is written under another name and takes its own only when it is whole.
/// Unless it is committed, it is removed: at once, or after a kill by the next one for that name.
class Staged {
 public:
  explicit Staged(const std::filesystem::path& target);
  ~Staged();
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  /// Flushes it to the disk and renames it, over any file or folder that has the name.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace overspill::io
