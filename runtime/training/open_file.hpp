#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>

namespace overspill::training {

/// A file that is created if need be, and appended to without a buffer. Failures throw
/// std::system_error.
class OpenFile {
 public:
  explicit OpenFile(std::filesystem::path path)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    require(descriptor_ >= 0);
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      require(written >= 0 || errno == EINTR);
      if (written > 0) bytes.remove_prefix(written);
    }
  }
  void truncate(std::size_t bytes) const {
    require(ftruncate(descriptor_, static_cast<off_t>(bytes)) == 0 || errno == EINVAL);
  }
  void flush_to_disk() const { require(fdatasync(descriptor_) == 0 || errno == EINVAL); }

 private:
  void require(bool succeeded) const {
    if (!succeeded)
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  }

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace overspill::training
