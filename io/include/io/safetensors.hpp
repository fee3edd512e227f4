#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace overspill::io {

/// Tensors under this prefix are Overspill's own, and no part of a state_dict.
inline constexpr std::string_view kOwnPrefix = "__overspill__.";
inline constexpr const char* kChecksumName = "__overspill__.crc32";

using Metadata = std::map<std::string, std::string>;

/// Reads tensors one at a time. A bad file throws std::invalid_argument, naming it and the cause.
class SafetensorsReader {
 public:
  /// Reads the whole file if it has a checksum, and refuses it unless that holds.
  explicit SafetensorsReader(const std::filesystem::path& path);

  [[nodiscard]] std::map<std::string, std::vector<std::int64_t>> shapes() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] bool has_checksum() const { return has_checksum_; }
  /// Converts from F64, F32, F16 or BF16. `values` must have the tensor's size.
  void read_floats(const std::string& name, std::span<float> values);
  /// A tensor of one I64, or of one float, as a model cast to half precision may hold.
  std::int64_t read_count(const std::string& name);

 private:
  struct Entry {
    std::string type;
    std::vector<std::int64_t> shape;
    std::uint64_t begin = 0;
    std::uint64_t bytes = 0;
  };

  void parse_header(const std::string& header, std::uint64_t data_start, std::uint64_t data_bytes);
  void verify_checksum();
  template <class Stored, class Value, class Convert>
  void read_as(const std::string& name, std::span<Value> values, Convert convert);

  std::filesystem::path path_;
  std::ifstream file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
  bool has_checksum_ = false;
};

enum class StoredType : std::uint8_t { float32, int64 };

struct TensorSource {
  std::string name;
  std::vector<std::int64_t> shape;
  StoredType type = StoredType::float32;
  /// Called once, in order. The bytes need last only until the next tensor's call.
  std::function<std::span<const std::byte>()> bytes;
};

/// docs/formats.md describes both. A strict loader would refuse a further tensor in a state_dict.
enum class ChecksumPlace : std::uint8_t { metadata, last_tensor };

/// Replaces `path` atomically. List wider types first, so that every tensor is aligned.
void write_safetensors(const std::filesystem::path& path, const std::vector<TensorSource>& tensors,
                       const Metadata& metadata = {},
                       ChecksumPlace place = ChecksumPlace::metadata);

}  // namespace overspill::io
