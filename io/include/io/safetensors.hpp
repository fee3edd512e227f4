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
  explicit SafetensorsReader(const std::filesystem::path& path);

  [[nodiscard]] std::map<std::string, std::vector<std::int64_t>> shapes() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  /// Reads the whole file, and refuses it unless it ends in the checksum of all that comes before.
  void verify_checksum();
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
  template <class Stored, class Value, class Convert>
  void read_as(const std::string& name, std::span<Value> values, Convert convert);

  std::filesystem::path path_;
  std::ifstream file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

enum class StoredType : std::uint8_t { float32, int64 };

struct TensorSource {
  std::string name;
  std::vector<std::int64_t> shape;
  StoredType type = StoredType::float32;
  /// Called once, in order. The bytes need last only until the next tensor's call.
  std::function<std::span<const std::byte>()> bytes;
};

/// Replaces `path` atomically. List wider types first, so that every tensor is aligned.
/// A checksum is one more tensor, the last.
void write_safetensors(const std::filesystem::path& path, const std::vector<TensorSource>& tensors,
                       const Metadata& metadata = {}, bool with_checksum = false);

}  // namespace overspill::io
