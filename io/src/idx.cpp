#include "idx.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "files.hpp"

namespace overspill::io {
namespace {

constexpr std::uint8_t kUnsignedBytes = 0x08;
constexpr std::int64_t kMostItemBytes = std::int64_t{64} << 20U;

}  // namespace

IdxReader::IdxReader(std::filesystem::path path) : path_(std::move(path)), file_(nullptr, gzclose) {
  require_file(path_);
  file_.reset(gzopen(path_.c_str(), "rb"));
  if (!file_) refuse(path_, "it cannot be opened");
  const std::vector<std::uint8_t> magic = read_bytes(4);
  if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0) refuse(path_, "this is not an IDX file");
  if (magic[2] != kUnsignedBytes) {
    refuse(path_,
           fmt::format("it holds IDX type {:#04x}, but only unsigned bytes are read", magic[2]));
  }
  for (int axis = 0; axis < magic[3]; ++axis) {
    std::int64_t size = 0;
    for (const std::uint8_t byte : read_bytes(4)) size = size * 256 + byte;
    if (axis == 0) {
      size_ = size;
      continue;
    }
    if (size == 0 || size > kMostItemBytes / item_bytes_) {
      refuse(path_, "its header claims items that are empty, or past the limit of 64 MiB");
    }
    item_shape_.push_back(size);
    item_bytes_ *= size;
  }
}

void IdxReader::require_sound() const {
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code != Z_OK) refuse(path_, "its compressed data is damaged or cut short");
}

std::vector<std::uint8_t> IdxReader::read_bytes(std::int64_t count) {
  std::vector<std::uint8_t> bytes(count);
  const bool is_whole = gzread(file_.get(), bytes.data(), count) == count;
  require_sound();  // From zlib 1.3.2, the next read forgets that the stream ended early.
  if (is_whole) return bytes;
  refuse(path_, size_ == 0 ? "it is too short for an IDX file"
                           : fmt::format("it is cut short: its header promises {} items", size_));
}

std::vector<std::uint8_t> IdxReader::read(std::int64_t count) {
  count = std::min(count, size_ - done_);
  if (count == 0) return {};
  std::vector<std::uint8_t> items = read_bytes(count * item_bytes_);
  done_ += count;
  if (done_ == size_) {
    // Reading on also makes zlib check the sum at the end of the stream.
    if (gzgetc(file_.get()) != -1) {
      refuse(path_, fmt::format("it holds more than the {} items that its header promises", size_));
    }
    require_sound();
  }
  return items;
}

}  // namespace overspill::io
