#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace overspill::profiling {

/// Compact, and valid even where a user's name is not UTF-8.
inline std::string json_text(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace overspill::profiling
