#pragma once

#include <cstddef>
#include <string>

#include "overspill/model.hpp"

namespace overspill::cli {

/// "4096x9". Throws std::invalid_argument, saying what it expects.
Shape parse_shape(const std::string& text);

/// "850 ms", "12.3 s" or "1:02:03".
std::string format_duration(double seconds);

/// Replaces control characters, so that a name from a file cannot drive the terminal.
std::string printable(std::string text);

}  // namespace overspill::cli
