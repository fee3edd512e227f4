#include "unpacked.hpp"

#include <algorithm>

namespace overspill::io {

Unpacked::Unpacked(std::int64_t rows, std::size_t row_bytes, std::int64_t band_rows,
                   std::shared_ptr<Spool> spool)
    : rows_(rows),
      row_bytes_(row_bytes),
      band_rows_(band_rows),
      spool_(std::move(spool)),
      offset_(spool_ ? spool_->reserve(rows * row_bytes) : 0),
      spooled_(rows / band_rows + 1),
      kept_(spooled_.size()) {}

void Unpacked::read(std::int64_t row, std::span<std::byte> out, const Unpack& unpack) {
  const std::int64_t band = row / band_rows_;
  if (spooled_[band] && spool_->read(offset_ + row * row_bytes_, out)) return;
  const std::int64_t first = band * band_rows_;
  std::vector<std::byte> bytes = std::move(kept_[band]);
  if (bytes.empty()) {
    const std::int64_t count = std::min(band_rows_, rows_ - first);
    bytes.resize(count * row_bytes_);
    unpack(first, count, bytes.data());
  }
  std::copy_n(bytes.begin() + (row - first) * row_bytes_, row_bytes_, out.begin());
  if (spool_) {
    spooled_[band] =
        spool_->write(offset_ + first * row_bytes_, bytes);  // If not, it is only slower.
  } else {
    kept_[band] = std::move(bytes);
  }
}

}  // namespace overspill::io
