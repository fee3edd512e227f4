#include "files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace overspill::io {

namespace fs = std::filesystem;

namespace {

void flush_to_disk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool flushed = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (!flushed) throw std::system_error(cause, std::generic_category(), "writing " + path.string());
}

}  // namespace

void refuse(const fs::path& path, const std::string& problem) {
  throw std::invalid_argument(path.string() + ": " + problem);
}

void require_file(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) refuse(path, std::generic_category().message(errno));
  if (!fs::is_regular_file(path)) refuse(path, "this is not a regular file");
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code failure;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    std::error_code unknown;  // A broken link is listed, so that opening it names it.
    if (!entry.is_directory(unknown) && !entry.path().filename().string().starts_with('.')) {
      files.push_back(entry.path());
    }
  }
  if (failure) refuse(folder, failure.message());
  std::ranges::sort(files, naturally_before, &fs::path::native);
  return files;
}

bool naturally_before(const std::string& a, const std::string& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string lower_case_name(const fs::path& path) { return lower_case(path.filename()); }

bool name_ends_in(const fs::path& path, std::initializer_list<const char*> endings) {
  const std::string name = lower_case_name(path);
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

std::string first_bytes(const fs::path& path, std::size_t count) {
  if (std::error_code unreadable; !fs::is_regular_file(path, unreadable)) return {};
  std::string bytes(count, '\0');
  bytes.resize(std::ifstream(path, std::ios::binary).read(bytes.data(), count).gcount());
  return bytes;
}

FileIdentity identity_of(const fs::path& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) return {};
  return {facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
}

void start_writeback(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
  close(descriptor);
}

Staged::Staged(const fs::path& target) : target_(fs::weakly_canonical(fs::absolute(target))) {
  if (!target_.has_filename()) target_ = target_.parent_path();
  // With the host's name, since another machine that shares the disk has other process numbers.
  std::array<char, 64> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string prefix = "." + target_.filename().string() + ".partial-" + host.data() + "-";
  path_ = target_.parent_path() / (prefix + std::to_string(getpid()));
  std::error_code ignored;
  for (const fs::path& other : fs::directory_iterator(target_.parent_path(), ignored)) {
    const std::string name = other.filename();
    const auto process =
        static_cast<pid_t>(name.starts_with(prefix) ? std::atol(name.c_str() + prefix.size()) : 0);
    if (process > 0 && (process == getpid() || (kill(process, 0) != 0 && errno == ESRCH)))
      fs::remove_all(other, ignored);
  }
}

Staged::~Staged() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Staged::commit() {
  if (fs::is_directory(path_)) {
    for (const fs::path& file : files_in(path_)) flush_to_disk(file);
  }
  flush_to_disk(path_);
  if (fs::is_directory(path_) && fs::is_directory(target_) && !fs::is_empty(target_)) {
    // The old folder takes our name, and goes with us. Not every file system can swap two names.
    if (renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
      const fs::path old = target_.string() + ".replaced";
      fs::rename(target_, old);
      fs::rename(path_, target_);
      fs::rename(old, path_);
    }
  } else {
    fs::rename(path_, target_);
  }
  flush_to_disk(target_.parent_path());
}

}  // namespace overspill::io
