// Splits a line of a table into cells, however a script or a spreadsheet wrote it.
#pragma once

#include <optional>
#include <vector>

#include "text_cursor.hpp"

namespace overspill::io::geometry {

struct Dialect {
  char separator = ' ';  ///< A space stands for any run of spaces and tabs.
  char decimal_mark = '.';

  [[nodiscard]] bool is_padding(char letter) const {
    return letter == ' ' || (letter == '\t' && separator != '\t');
  }
};

/// One line at a time, reusing its memory. The line must outlive its cells.
class Cells {
 public:
  void split(std::string_view line, Dialect dialect) {
    dialect_ = dialect;
    cells_.clear();
    if (dialect.separator == ' ') line = line.substr(0, line.find_last_not_of(" \t,;") + 1);
    // A spreadsheet that took the whole line for one cell quotes it.
    if (line.size() > 2 && line.starts_with('"') && line.find('"', 1) == line.size() - 1) {
      line = line.substr(1, line.size() - 2);
    }
    const auto is_padding = [&](char letter) { return dialect.is_padding(letter); };
    const auto separates = [&](char letter) {
      return dialect.separator == ' ' ? is_blank(letter) : letter == dialect.separator;
    };
    const char* end = line.data() + line.size();
    for (const char* at = line.data();; ++at) {
      at = std::find_if_not(at, end, is_padding);
      if (dialect.separator == ' ' && (at == end || *at == '#')) break;
      const char* start = at;
      if (at != end && *at == '"') at = std::find(at + 1, end, '"');
      at = std::find_if(at, end, separates);
      cells_.push_back(bare({start, at}));
      if (at == end) break;
    }
    filled_ = cells_.size();
    while (filled_ > 0 && cells_[filled_ - 1].empty()) --filled_;
  }

  [[nodiscard]] std::size_t size() const { return cells_.size(); }
  /// The size without the empty cells at the end.
  [[nodiscard]] std::size_t filled() const { return filled_; }
  std::string_view operator[](std::size_t index) const { return cells_[index]; }

  std::optional<double> number(std::size_t index) {
    const std::string_view cell = cells_[index];
    if (cell.ends_with(',')) return {};
    // Thousands may be grouped, but only beside a decimal mark, since 1,234 alone is ambiguous.
    const char group_mark = dialect_.decimal_mark == '.' ? ',' : '.';
    const std::size_t point = cell.find(dialect_.decimal_mark);
    digits_.clear();
    for (std::size_t at = 0; at < cell.size(); ++at) {
      if (cell[at] != group_mark) {
        digits_ += at == point ? '.' : cell[at];
      } else if (point == std::string_view::npos || at == 0 || at > point ||
                 (point - at) % 4 != 0) {
        return {};
      }
    }
    double value = 0;
    const char* end = digits_.data() + digits_.size();
    return scan_number(digits_.data(), end, value) == end ? std::optional(value) : std::nullopt;
  }

  std::size_t count_numbers() {
    std::size_t count = 0;
    for (std::size_t index = 0; index < filled_; ++index) count += number(index) ? 1 : 0;
    return count;
  }

 private:
  static std::string_view bare(std::string_view cell) {
    const auto is_wrapping = [](char letter) {
      return is_blank(letter) || letter == '"' || letter == '\'';
    };
    if (cell.starts_with("=\"")) cell.remove_prefix(1);  // How spreadsheets keep a number as text.
    while (!cell.empty() && is_wrapping(cell.front())) cell.remove_prefix(1);
    while (!cell.empty() && is_wrapping(cell.back())) cell.remove_suffix(1);
    return cell;
  }

  Dialect dialect_;
  std::vector<std::string_view> cells_;
  std::size_t filled_ = 0;
  std::string digits_;
};

}  // namespace overspill::io::geometry
