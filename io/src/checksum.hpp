#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "files.hpp"

namespace overspill::io {

/// A running CRC-32, as zlib and Python's `zlib.crc32` compute it.
class Checksum {
 public:
  [[nodiscard]] std::uint32_t value() const { return static_cast<std::uint32_t>(value_); }
  [[nodiscard]] std::string digits() const { return fmt::format("{:08x}", value()); }

  void add(std::span<const std::byte> bytes) {
    if (!bytes.empty())
      value_ = crc32_z(value_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  void add_text(std::string_view text) { add(std::as_bytes(std::span(text))); }

  void add_from_file(const std::filesystem::path& path, std::uint64_t offset, std::uint64_t bytes) {
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(offset));
    for (std::vector<char> block; bytes > 0; bytes -= block.size()) {
      block.resize(std::min<std::uint64_t>(bytes, 1U << 16U));
      if (!file.read(block.data(), std::ssize(block))) refuse(path, "it cannot be read to its end");
      add(std::as_bytes(std::span(block)));
    }
  }

 private:
  uLong value_ = 0;
};

}  // namespace overspill::io
