#include "io/exact_json.hpp"

#include "checksum.hpp"
#include "io/text.hpp"

namespace overspill::io {
namespace {

constexpr const char* kBytesKey = "bytes";
constexpr const char* kChecksumKey = "crc32";

/// Of the values, so spacing, line ends and the order of members do not count.
std::string checksum_of(const Json& object) {
  Checksum sum;
  sum.add_text(nlohmann::json(object).dump());
  return sum.digits();
}

}  // namespace

Json as_shown(const Json& value) {
  return Json::parse(value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json with_exact_bytes(const Json& object) {
  Json shown = as_shown(object);
  const nlohmann::json leaves = nlohmann::json(object).flatten();
  for (const auto& leaf : leaves.items()) {
    if (!leaf.value().is_string()) continue;
    const std::string text = leaf.value();
    if (shown[Json::json_pointer(leaf.key())] != text)
      shown[kBytesKey][leaf.key()] = std::vector<std::uint8_t>(text.begin(), text.end());
  }
  return shown;
}

Json from_exact_bytes(Json object) {
  const Json exact = object.value(kBytesKey, Json::object());
  object.erase(kBytesKey);
  for (const auto& leaf : exact.items()) {
    const std::vector<std::uint8_t> bytes = leaf.value();
    object.at(Json::json_pointer(leaf.key())) = std::string(bytes.begin(), bytes.end());
  }
  return object;
}

void write_checked_json(const std::filesystem::path& path, const Json& object) {
  Json stored = with_exact_bytes(object);
  const std::string checksum = checksum_of(stored);
  stored[kChecksumKey] = checksum;
  replace_text(path, stored.dump(2) + "\n");
}

Json read_checked_json(const std::filesystem::path& path) try {
  Json object = Json::parse(read_text(path));
  if (!object.is_object()) refuse(path, "it is damaged: it does not hold a JSON object");
  const Json stored = object.value(kChecksumKey, Json());
  if (object.erase(kChecksumKey) > 0 && stored != checksum_of(object)) {
    refuse(path,
           "it is damaged: its checksum does not match its content. If you changed it on purpose, "
           "delete its \"crc32\"");
  }
  return from_exact_bytes(std::move(object));
} catch (const Json::exception& problem) {
  refuse(path, std::string("it is damaged (") + problem.what() + ")");
}

}  // namespace overspill::io
