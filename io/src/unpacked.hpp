#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "spool.hpp"

namespace overspill::io {

/// A shard's rows as plain bytes, in memory or in a spool. Compressed chunks span many samples, so
/// each band of rows is unpacked once, when one of them is first asked for.
class Unpacked {
 public:
  /// Fills a buffer with `count` rows from `first` on.
  using Unpack = std::function<void(std::int64_t first, std::int64_t count, std::byte* out)>;

  /// Without a spool, it keeps the rows in memory.
  Unpacked(std::int64_t rows, std::size_t row_bytes, std::int64_t band_rows,
           std::shared_ptr<Spool> spool);

  void read(std::int64_t row, std::span<std::byte> out, const Unpack& unpack);

 private:
  std::int64_t rows_;
  std::size_t row_bytes_;
  std::int64_t band_rows_;
  std::shared_ptr<Spool> spool_;
  std::uint64_t offset_;
  std::vector<bool> spooled_;  ///< By band, as is the next.
  std::vector<std::vector<std::byte>> kept_;
};

}  // namespace overspill::io
