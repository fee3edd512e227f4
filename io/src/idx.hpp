#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

namespace overspill::io {

/// Streams a file in MNIST's IDX format, of unsigned bytes, gzipped or not.
class IdxReader {
 public:
  explicit IdxReader(std::filesystem::path path);

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The axes after the first.
  [[nodiscard]] const std::vector<std::int64_t>& item_shape() const { return item_shape_; }
  [[nodiscard]] std::int64_t item_bytes() const { return item_bytes_; }

  /// The next items, up to `count`; empty at the end. Reading the last one checks the file's end.
  std::vector<std::uint8_t> read(std::int64_t count);

 private:
  void require_sound() const;
  std::vector<std::uint8_t> read_bytes(std::int64_t count);

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::int64_t size_ = 0;
  std::vector<std::int64_t> item_shape_;
  std::int64_t item_bytes_ = 1;
  std::int64_t done_ = 0;
};

}  // namespace overspill::io
