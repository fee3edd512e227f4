#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace overspill::io {

/// A nameless temporary file, which the system removes however the process ends.
class Spool {
 public:
  /// In TMPDIR, or else /var/tmp, since /tmp is often memory.
  static std::filesystem::path folder();
  /// Null unless that folder can spare `bytes`.
  static std::shared_ptr<Spool> open(std::uint64_t bytes);

  explicit Spool(int descriptor) : descriptor_(descriptor) {}
  ~Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  /// The offset of a new region.
  std::uint64_t reserve(std::uint64_t bytes) { return (end_ += bytes) - bytes; }
  /// Both are false if the disk fails or fills.
  [[nodiscard]] bool write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> bytes) const;

 private:
  int descriptor_;
  std::uint64_t end_ = 0;
};

}  // namespace overspill::io
