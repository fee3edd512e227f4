#include "units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace overspill::cli {

std::size_t parse_size(const std::string& text) {
  const auto refusal = [&] {
    return std::invalid_argument("expected a size such as 4GiB, 512m or 2GB, not '" + text + "'");
  };
  const char* end = text.data() + text.size();
  double size = 0;
  const auto parsed = std::from_chars(text.data(), end, size);
  if (parsed.ec != std::errc()) throw refusal();
  std::string unit;
  for (const char* letter = parsed.ptr; letter != end; ++letter) {
    if (*letter != ' ')
      unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*letter)));
  }
  if (!unit.empty() && unit != "b") {
    const std::size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string::npos ||
        !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
      throw refusal();
    }
    size *= std::pow(rest == "b" ? 1000 : 1024, power + 1);
  }
  if (!(size >= 0 && size < 0x1p62)) throw refusal();
  return static_cast<std::size_t>(std::llround(size));
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  const char* end = text.data() + text.size();
  for (const char* at = text.data();; ++at) {
    const auto parsed = std::from_chars(at, end, shape.emplace_back());
    at = parsed.ptr;
    if (parsed.ec != std::errc() || shape.back() < 1 || (at != end && *at != 'x' && *at != 'X')) {
      throw std::invalid_argument("expected a shape such as 4096x9 or 224x224x3, not '" + text +
                                  "'");
    }
    if (at == end) return shape;
  }
}

std::string format_duration(double seconds) {
  if (seconds < 1) return fmt::format("{:.{}f} ms", seconds * 1000, seconds < 0.01 ? 1 : 0);
  if (seconds < 60) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 2 : 1);
  const auto whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return text;
}

}  // namespace overspill::cli
