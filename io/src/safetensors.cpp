// The format: a little-endian 64-bit length, that many bytes of JSON giving each tensor's type,
// shape and byte range, and then the tensors, row-major and without gaps.
#include "io/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "checksum.hpp"
#include "files.hpp"
#include "geometry/fields.hpp"

namespace overspill::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t kLargestHeader = 100'000'000;  // The format's own limit.
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kChecksumKey = "overspill_crc32";

/// Of what a file holds, and not of how it is laid out, so that it lasts when another program saves
/// the same content again.
class ContentChecksum {
 public:
  void add_tensor(const std::string& name, const std::string& type,
                  const std::vector<std::int64_t>& shape, const Checksum& values) {
    content_[name] = {type, shape, values.value()};
  }

  [[nodiscard]] std::string digits(Metadata metadata) {
    metadata.erase(kChecksumKey);
    content_[kMetadata] = metadata;
    Checksum sum;
    sum.add_text(content_.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    return sum.digits();
  }

 private:
  nlohmann::json content_ = nlohmann::json::object();
};

float from_bfloat(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

}  // namespace

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path) : path_(path) {
  require_file(path);
  file_.open(path, std::ios::binary);
  const std::uint64_t size = std::filesystem::file_size(path);
  std::uint64_t header_bytes = 0;
  file_.read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
  if (!file_ || file_.peek() != '{' || header_bytes > kLargestHeader) {
    refuse(path,
           "this is not a safetensors file. A .pt or .pth file must be converted first, with "
           "safetensors.torch.save_file, or a whole model with overspill.export");
  }
  const std::uint64_t data_start = sizeof header_bytes + header_bytes;
  if (data_start > size) refuse(path, "it is cut short, inside its header");
  std::string header(header_bytes, '\0');
  file_.read(header.data(), static_cast<std::streamsize>(header_bytes));
  parse_header(header, data_start, size - data_start);
  verify_checksum();
}

void SafetensorsReader::parse_header(const std::string& header, std::uint64_t data_start,
                                     std::uint64_t data_bytes) {
  try {
    const auto tensors = nlohmann::json::parse(header);
    for (const auto& item : tensors.items()) {
      if (item.key() == kMetadata) {
        for (const auto& fact : item.value().items()) {
          if (fact.value().is_string()) metadata_[fact.key()] = fact.value();
        }
        continue;
      }
      const auto begin = item.value().at("data_offsets").at(0).get<std::uint64_t>();
      const auto end = item.value().at("data_offsets").at(1).get<std::uint64_t>();
      if (begin > end || end > data_bytes) {
        refuse(path_, fmt::format("it is cut short: '{}' lies past its end", item.key()));
      }
      entries_[item.key()] = {item.value().at("dtype").get<std::string>(),
                              item.value().at("shape").get<std::vector<std::int64_t>>(),
                              data_start + begin, end - begin};
    }
  } catch (const nlohmann::json::exception& problem) {
    refuse(path_, fmt::format("its header is damaged ({:.200})", problem.what()));
  }
}

std::map<std::string, std::vector<std::int64_t>> SafetensorsReader::shapes() const {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  for (const auto& [name, entry] : entries_) shapes[name] = entry.shape;
  return shapes;
}

void SafetensorsReader::verify_checksum() {
  const std::string damaged = "it is damaged: its checksum does not match its content";
  if (const auto last = entries_.find(kChecksumName); last != entries_.end()) {
    std::uint32_t stored = 0;
    read_as<std::uint32_t>(kChecksumName, std::span(&stored, 1), std::identity());
    Checksum sum;
    sum.add_from_file(path_, 0, last->second.begin);
    if (sum.value() != stored ||
        last->second.begin + sizeof stored != std::filesystem::file_size(path_))
      refuse(path_, damaged);
    has_checksum_ = true;
  } else if (metadata_.contains(kChecksumKey)) {
    ContentChecksum content;
    for (const auto& [name, entry] : entries_) {
      Checksum values;
      values.add_from_file(path_, entry.begin, entry.bytes);
      content.add_tensor(name, entry.type, entry.shape, values);
    }
    if (content.digits(metadata_) != metadata_[kChecksumKey]) {
      refuse(path_, fmt::format("{}. If you changed it on purpose, leave '{}' out of its metadata",
                                damaged, kChecksumKey));
    }
    has_checksum_ = true;
  }
}

template <class Stored, class Value, class Convert>
void SafetensorsReader::read_as(const std::string& name, std::span<Value> values, Convert convert) {
  const Entry& entry = entries_.at(name);
  if (entry.bytes != values.size() * sizeof(Stored)) {
    refuse(path_, fmt::format("'{}' has {} bytes, but {} values of {} take {}", name, entry.bytes,
                              values.size(), entry.type, values.size() * sizeof(Stored)));
  }
  file_.seekg(static_cast<std::streamoff>(entry.begin));
  std::vector<Stored> block;
  for (std::size_t done = 0; done < values.size(); done += block.size()) {
    block.resize(std::min<std::size_t>(values.size() - done, 1U << 16U));
    file_.read(reinterpret_cast<char*>(block.data()), block.size() * sizeof(Stored));
    if (!file_) refuse(path_, fmt::format("'{}' cannot be read", name));
    std::transform(block.begin(), block.end(), values.begin() + done, convert);
  }
}

void SafetensorsReader::read_floats(const std::string& name, std::span<float> values) {
  const std::string& type = entries_.at(name).type;
  const auto narrow = [](auto value) { return static_cast<float>(value); };
  if (type == "F32") return read_as<float>(name, values, narrow);
  if (type == "F64") return read_as<double>(name, values, narrow);
  if (type == "F16") return read_as<std::uint16_t>(name, values, geometry::from_half);
  if (type == "BF16") return read_as<std::uint16_t>(name, values, from_bfloat);
  refuse(path_, fmt::format("'{}' holds {}, but must be F32, F64, F16 or BF16", name, type));
}

std::int64_t SafetensorsReader::read_count(const std::string& name) {
  std::int64_t count = 0;
  if (entries_.at(name).type == "I64") {
    read_as<std::int64_t>(name, std::span(&count, 1), std::identity());
    return count;
  }
  float value = 0;
  read_floats(name, std::span(&value, 1));
  return std::isfinite(value) ? std::llround(value) : 0;
}

void write_safetensors(const std::filesystem::path& path, const std::vector<TensorSource>& tensors,
                       const Metadata& metadata, ChecksumPlace place) {
  const bool in_metadata = place == ChecksumPlace::metadata;
  nlohmann::json description{{kMetadata, metadata}};
  description[kMetadata]["format"] = "pt";
  std::uint64_t offset = 0;
  for (const TensorSource& tensor : tensors) {
    const bool wide = tensor.type == StoredType::int64;
    std::uint64_t bytes = wide ? 8 : 4;
    for (const std::int64_t size : tensor.shape) bytes *= size;
    description[tensor.name] = {{"dtype", wide ? "I64" : "F32"},
                                {"shape", tensor.shape},
                                {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  if (in_metadata) {
    description[kMetadata][kChecksumKey] = Checksum().digits();  // Holds its place.
  } else {
    description[kChecksumName] = {
        {"dtype", "U8"}, {"shape", {4}}, {"data_offsets", {offset, offset + 4}}};
  }

  Staged staged(path);
  std::ofstream file(staged.path(), std::ios::binary);
  Checksum sum;
  const auto write = [&](std::span<const std::byte> bytes) {
    sum.add(bytes);
    file.write(reinterpret_cast<const char*>(bytes.data()),
               static_cast<std::streamsize>(bytes.size()));
  };
  const auto write_header = [&] {
    std::string header = description.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    header.resize((header.size() + 7) / 8 * 8, ' ');
    const std::uint64_t header_bytes = header.size();
    write(std::as_bytes(std::span(&header_bytes, 1)));
    write(std::as_bytes(std::span(header)));
  };
  write_header();
  ContentChecksum content;
  for (const TensorSource& tensor : tensors) {
    if (in_metadata) sum = {};
    write(tensor.bytes());
    content.add_tensor(tensor.name, description[tensor.name]["dtype"], tensor.shape, sum);
  }
  if (in_metadata) {
    description[kMetadata][kChecksumKey] = content.digits(description[kMetadata]);
    file.seekp(0);
    write_header();
  } else {
    const std::uint32_t crc = sum.value();
    write(std::as_bytes(std::span(&crc, 1)));
  }
  if (file) file.close();
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  staged.commit();
}

}  // namespace overspill::io
