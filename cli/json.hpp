#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace overspill::cli {

using Json = nlohmann::ordered_json;

/// With a line end. File and class names need not be UTF-8, which JSON must be.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace overspill::cli
