#pragma once

#include <cstddef>
#include <string>

#include "overspill/model.hpp"

namespace overspill::cli {

/// "4GiB", "3.5 GiB" and "4g" are binary, "4GB" is decimal, and a bare number is bytes.
/// Like the next, it throws std::invalid_argument, saying what it expects.
std::size_t parse_size(const std::string& text);

/// "4096x9".
Shape parse_shape(const std::string& text);

/// "850 ms", "12.3 s" or "1:02:03".
std::string format_duration(double seconds);

/// Replaces control characters, so that a name from a file cannot drive the terminal.
std::string printable(std::string text);

}  // namespace overspill::cli
