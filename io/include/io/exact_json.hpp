// JSON that we write in order to read it again. Paths and class names are bytes, and need not be
// the UTF-8 that JSON requires.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

namespace overspill::io {

using Json = nlohmann::ordered_json;

/// With U+FFFD in place of each byte that is not UTF-8.
Json as_shown(const Json& value);

/// `object` as shown, and a member `bytes` that has the true bytes of each string that this
/// changed.
Json with_exact_bytes(const Json& object);
/// The inverse. Throws a Json::exception if `bytes` is damaged.
Json from_exact_bytes(Json object);

/// Writes an object with its exact bytes and a checksum, and replaces the file atomically.
void write_checked_json(const std::filesystem::path& path, const Json& object);
/// Throws std::invalid_argument unless the file is an object, and any checksum in it holds.
Json read_checked_json(const std::filesystem::path& path);

}  // namespace overspill::io
