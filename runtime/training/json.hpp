#pragma once

#include <optional>
#include <string>

#include "io/exact_json.hpp"

namespace overspill::training {

using io::Json;

/// With a line end. File and class names need not be UTF-8, which JSON must be.
inline std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace overspill::training
