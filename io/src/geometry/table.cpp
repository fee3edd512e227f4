// XYZ, PTS, TXT and CSV: the first lines settle the layout, and every line is then held to it.
#include <cmath>

#include "cells.hpp"
#include "fields.hpp"

namespace overspill::io::geometry {
namespace {

constexpr std::size_t kSampledLines = 64;
/// Further lines of text above the points count as bad lines, so that prose is no cloud.
constexpr std::int64_t kMostTitleLines = 12;
constexpr std::size_t kMostNameColumns = 8;
/// In order of preference, when several read the first lines equally well.
constexpr std::array kDialects{Dialect{'\t', '.'}, Dialect{' ', '.'},  Dialect{';', '.'},
                               Dialect{';', ','},  Dialect{'\t', ','}, Dialect{' ', ','},
                               Dialect{',', '.'},  Dialect{',', ','},  Dialect{'|', '.'}};

using Lines = std::vector<std::string_view>;

struct Layout {
  Dialect dialect;
  std::size_t width = 0;
  Lines rows;                   ///< Those sampled that have this dialect and width.
  std::size_t other_cells = 0;  ///< Those of `rows` that are not numbers.
  std::string_view header;      ///< Empty if there is none.
  std::vector<std::string> names;
  Roles roles;
};

bool is_comment(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t\""), line.size()));
  return line.starts_with('#') || line.starts_with("//") || line.starts_with('%');
}

bool is_empty_row(std::string_view line) {
  return line.find_first_not_of(" \t,;|\"") == std::string_view::npos;
}

Lines first_lines(const std::string& text) {
  Lines lines;
  for (TextCursor cursor(text); lines.size() < kSampledLines && cursor.find_content();
       cursor.next_line()) {
    const std::string_view line = cursor.line();
    if (!is_comment(line) && !is_empty_row(line)) lines.push_back(line);
  }
  return lines;
}

/// The lines that have three numbers or more, and the commonest width among such lines.
Layout rows_in(const Lines& lines, Dialect dialect) {
  Cells cells;
  std::vector<std::size_t> widths(lines.size());
  std::vector<std::size_t> numbers(lines.size());
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (dialect.separator != ' ' && lines[i].find(dialect.separator) == std::string_view::npos)
      continue;
    cells.split(lines[i], dialect);
    numbers[i] = cells.count_numbers();
    if (numbers[i] >= 3) widths[i] = cells.filled();
  }
  Layout layout{.dialect = dialect};
  std::ptrdiff_t most = 0;
  for (const std::size_t width : widths) {
    if (width == 0 || width == layout.width) continue;
    const std::ptrdiff_t count = std::count(widths.begin(), widths.end(), width);
    if (std::pair(count, width) > std::pair(most, layout.width)) {
      most = count;
      layout.width = width;
    }
  }
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (most == 0 || widths[i] != layout.width) continue;
    layout.rows.push_back(lines[i]);
    layout.other_cells += widths[i] - numbers[i];
  }
  return layout;
}

Layout find_dialect(const std::string& text) {
  const Lines lines = first_lines(text);
  if (lines.empty()) fail("it holds no points");
  Layout best;
  for (const Dialect dialect : kDialects) {
    Layout layout = rows_in(lines, dialect);
    if (layout.rows.size() > best.rows.size() ||
        (layout.rows.size() == best.rows.size() && layout.other_cells < best.other_cells)) {
      best = std::move(layout);
    }
    if (best.rows.size() == lines.size() && best.other_cells == 0) break;
  }
  if (best.rows.empty()) {
    if (text.find('\0') != std::string::npos) fail("this is binary data, not text");
    fail("this is not a table of points: none of its first lines has three numbers, such as {}",
         excerpt(lines[lines.size() / 2]));
  }
  if (best.width > kMostFields) {
    fail("its lines have {} fields, past the limit of {}", best.width, kMostFields);
  }
  return best;
}

std::vector<std::string> names_on(std::string_view line, Dialect dialect) {
  if (is_comment(line)) {
    line.remove_prefix(std::min(line.find_first_not_of(" #/%"), line.size()));
  }
  Cells cells;
  cells.split(line, dialect);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < cells.filled(); ++i) {
    const bool is_unit = cells[i].starts_with('[') || cells[i].starts_with('(');
    if (dialect.separator != ' ' || !is_unit) names.emplace_back(cells[i]);
  }
  return names;
}

/// Takes the nearest line above the points that names x, y and z, if there is one.
bool find_header(const std::string& text, Layout& layout) {
  Lines above;
  for (TextCursor cursor(text); cursor.line().data() != layout.rows[0].data(); cursor.next_line()) {
    if (!is_empty_row(cursor.line())) above.push_back(cursor.line());
  }
  Cells cells;
  cells.split(layout.rows[0], layout.dialect);
  const std::size_t widest = cells.size();
  std::reverse(above.begin(), above.end());
  for (const std::string_view line : above) {
    // A script that writes a header often separates it otherwise than the numbers.
    for (const Dialect dialect : {layout.dialect, Dialect{','}, Dialect{' '}}) {
      std::vector<std::string> names = names_on(line, dialect);
      const Roles roles = roles_by_name(names);
      if (!roles.has_position()) continue;
      if (names.size() >= layout.width && names.size() <= std::min(widest, kMostFields)) {
        layout.width = names.size();
        layout.header = line;
        layout.names = std::move(names);
        layout.roles = roles;
        return true;
      }
      if (!is_comment(line) && dialect.separator == layout.dialect.separator) {
        fail("its header {} names {} columns, but its lines have {} fields", excerpt(line),
             names.size(), layout.width);
      }
    }
  }
  if (above.empty() || is_comment(above.front()) || layout.dialect.separator == ' ') return false;
  cells.split(above.front(), layout.dialect);
  if (layout.width > 3 && cells.filled() == layout.width && cells.count_numbers() == 0 &&
      !cells[layout.width - 2].empty()) {
    fail("its header {} does not say which columns are x, y and z; name them so",
         excerpt(above.front()));
  }
  return false;
}

/// pandas heads unnamed columns 0, 1, 2 and so on, after an empty cell if it writes its index.
/// Returns the number of index columns.
std::size_t find_numbered_header(Layout& layout) {
  if (layout.dialect.separator == ' ' || layout.rows.size() < 2) return 0;
  Cells cells;
  cells.split(layout.rows[0], layout.dialect);
  const std::size_t first = cells[0].empty() ? 1 : 0;
  for (std::size_t i = first; i < layout.width; ++i) {
    if (cells[i] != std::to_string(i - first)) return 0;
  }
  // Among whole numbers, it may as well be a point.
  if (layout.rows[1].find(layout.dialect.decimal_mark) == std::string_view::npos) return 0;
  layout.header = layout.rows[0];
  layout.rows.erase(layout.rows.begin());
  return first;
}

/// The sampled rows, with NaN for what is not a number.
std::vector<std::vector<double>> sampled_values(const Layout& layout) {
  Cells cells;
  std::vector<std::vector<double>> rows;
  for (const std::string_view line : layout.rows) {
    cells.split(line, layout.dialect);
    std::vector<double>& row = rows.emplace_back(layout.width, NAN);
    for (std::size_t i = 0; i < cells.filled(); ++i) row[i] = cells.number(i).value_or(NAN);
  }
  return rows;
}

/// Passes the columns at the left that are empty or hold names, but never one of misspelt numbers.
int first_numeric_column(const Layout& layout, std::size_t from) {
  Cells cells;
  const auto holds_names = [&](std::size_t column) {
    return std::ranges::all_of(layout.rows, [&](std::string_view line) {
      cells.split(line, layout.dialect);
      return cells[column].empty() || (is_letter(cells[column][0]) && !cells.number(column));
    });
  };
  std::size_t column = from;
  while (column < from + kMostNameColumns && column + 3 < layout.width && holds_names(column))
    ++column;
  return static_cast<int>(std::min(column, layout.width - 3));
}

Layout find_layout(const std::string& text, const GeometryOptions& options, bool is_pts,
                   Geometry& cloud) {
  Layout layout = find_dialect(text);
  Roles& roles = layout.roles;
  const bool is_named = find_header(text, layout);
  if (!is_named) {
    const int x = first_numeric_column(layout, find_numbered_header(layout));
    roles.position = {x, x + 1, x + 2};
    layout.names.resize(layout.width);
  }
  choose_label(roles, layout.names, options);
  const std::vector<std::vector<double>> rows = sampled_values(layout);
  if (!is_named) cloud.colour_doubt = choose_colours(roles, rows, is_pts, options);
  if (roles.label != kAbsent && !roles.label_was_asked_for) {
    std::size_t whole = 0;
    Cells cells;
    for (const std::string_view line : layout.rows) {
      cells.split(line, layout.dialect);
      const auto column = static_cast<std::size_t>(roles.label);
      whole += column < cells.size() && is_label(cells.number(column).value_or(0.5)) ? 1 : 0;
    }
    if (2 * whole <= rows.size()) {
      cloud.warnings.push_back(
          fmt::format("its labels are left out: column {} does not hold whole numbers",
                      excerpt(layout.names[roles.label])));
      roles.label = kAbsent;
    }
  }
  return layout;
}

/// The fast path, for a line of bare numbers. Returns its end, or null if it is any other line.
const char* scan_plain_row(std::string_view text, Dialect dialect, std::span<double> values) {
  const char* at = text.data();
  const char* end = at + text.size();
  for (double& value : values) {
    if (&value != values.data()) {
      if (*at != dialect.separator) return nullptr;
      ++at;
    }
    while (*at == ' ') ++at;
    at = scan_number(at, end, value, dialect.decimal_mark);
    if (at == nullptr) return nullptr;
  }
  while (*at == ' ' || *at == dialect.separator) ++at;
  return is_line_end(*at) || at == end ? at : nullptr;
}

class TableReader {
 public:
  TableReader(const std::string& text, const GeometryOptions& options, bool is_pts)
      : text_(text),
        is_pts_(is_pts),
        layout_(find_layout(text, options, is_pts, cloud_)),
        used_(layout_.roles.used()),
        values_(layout_.width),
        builder_(layout_.roles, expected_points()) {}

  Geometry read() {
    const Dialect dialect = layout_.dialect;
    const int label = layout_.roles.label;
    // With commas for both purposes, only quotes tell them apart.
    const bool may_be_plain = dialect.separator != dialect.decimal_mark;
    for (TextCursor cursor(text_); cursor.find_content(); cursor.next_line()) {
      const std::string_view rest = cursor.rest();
      const bool try_plain =
          may_be_plain && has_begun_ && (dialect.separator != '\t' || rest.data()[-1] != '\t');
      const char* end = try_plain ? scan_plain_row(rest, dialect, values_) : nullptr;
      if (end != nullptr && (label == kAbsent || is_label(values_[label]))) {
        builder_.add(values_.data());
        cursor.skip(end - rest.data());
      } else {
        read_any_line(cursor.line(), cursor.line_number());
      }
    }
    cloud_.format = is_pts_ ? "PTS" : "text";
    cloud_.format += fmt::format(", {} columns", layout_.width);
    builder_.finish(cloud_);
    dropped_.report(cloud_);
    const std::uint64_t lines = cloud_.points.size() + dropped_.count();
    if (promised_ > 0 && promised_ != lines) {
      cloud_.warnings.push_back(
          fmt::format("its count line promises {} points, but it has {}", promised_, lines));
    }
    return std::move(cloud_);
  }

 private:
  [[nodiscard]] std::size_t expected_points() const {
    std::size_t bytes = 0;
    for (const std::string_view row : layout_.rows) bytes += row.size() + 1;
    const std::size_t estimate = text_.size() * layout_.rows.size() / bytes;
    return estimate + estimate / 8;
  }

  void read_any_line(std::string_view line, std::int64_t number) {
    if (is_comment(line) || is_empty_row(line)) return;
    // Joined files repeat the header, though a line of numbers is then a point.
    if (line == layout_.header &&
        (!has_begun_ || !layout_.names[layout_.roles.position[0]].empty()))
      return;
    cells_.split(line, layout_.dialect);
    if (read_count_line()) return;
    const std::optional<std::string> problem = read_cells(line);
    if (!problem) {
      builder_.add(values_.data());
      has_begun_ = true;
    } else if (has_begun_ || is_damaged_row(line) || ++title_lines_ > kMostTitleLines) {
      dropped_.add(number, *problem);
    }
  }

  /// A PTS file has one above each of its scans.
  bool read_count_line() {
    if (cells_.filled() != 1 || (has_begun_ && !is_pts_)) return false;
    const double count = cells_.number(0).value_or(-1);
    if (!is_whole(count) || count < 0) return false;
    promised_ += static_cast<std::uint64_t>(count);
    if (!has_begun_ && is_pts_) check_claim(promised_, "points", 1, text_.size());
    return true;
  }

  bool is_damaged_row(std::string_view line) {
    const std::size_t numbers = cells_.count_numbers();
    return std::ranges::any_of(line, is_control) || (numbers >= 2 && 2 * numbers > cells_.filled());
  }

  /// Fills `values_`, or says why it cannot.
  std::optional<std::string> read_cells(std::string_view line) {
    if (const auto* at = std::ranges::find_if(line, is_control); at != line.end()) {
      return fmt::format("it has the control byte {:#04x}", static_cast<int>(*at));
    }
    if (cells_.filled() > layout_.width || cells_.size() < layout_.width) {
      return fmt::format("it has {} field{}, not {}", cells_.filled(),
                         cells_.filled() == 1 ? "" : "s", layout_.width);
    }
    for (const int column : used_) {
      const std::optional<double> value = cells_.number(column);
      if (cells_[column].empty()) return fmt::format("its field {} is empty", column + 1);
      if (!value) return excerpt(cells_[column]) + " is not a number";
      if (column == layout_.roles.label && !is_label(*value)) {
        return fmt::format("the label {} is not a whole number", excerpt(cells_[column]));
      }
      values_[column] = *value;
    }
    return {};
  }

  const std::string& text_;
  bool is_pts_;
  Geometry cloud_;
  Layout layout_;
  std::vector<int> used_;
  std::vector<double> values_;
  CloudBuilder builder_;
  Cells cells_;
  DroppedLines dropped_;
  bool has_begun_ = false;
  std::int64_t title_lines_ = 0;
  std::uint64_t promised_ = 0;
};

}  // namespace

Geometry parse_table(const std::string& text, const GeometryOptions& options) {
  return TableReader(text, options, false).read();
}

Geometry parse_pts(const std::string& text, const GeometryOptions& options) {
  return TableReader(text, options, true).read();
}

std::vector<std::int64_t> parse_labels(const std::string& text) {
  std::vector<std::int64_t> labels;
  Cells cells;
  std::int64_t title_lines = 0;
  for (TextCursor cursor(text); cursor.find_content(); cursor.next_line()) {
    if (double label = 0; cursor.number(label) && is_label(label) && cursor.line_is_done()) {
      labels.push_back(as_label(label));
      continue;
    }
    const std::string_view line = cursor.line();
    if (is_comment(line) || is_empty_row(line)) continue;
    cells.split(line, {line.find(';') == std::string_view::npos ? ',' : ';'});
    if (const double label = cells.number(0).value_or(0.5);
        cells.filled() == 1 && is_label(label)) {
      labels.push_back(as_label(label));
      continue;
    }
    // Dropping a damaged line would give every later point its neighbour's label.
    const bool is_title = labels.empty() && !cells[0].empty() && !is_digit(cells[0][0]) &&
                          cells[0][0] != '-' && std::ranges::none_of(line, is_control);
    if (!is_title || ++title_lines > kMostTitleLines) {
      fail("line {}: {} is not one whole number", cursor.line_number(), excerpt(line));
    }
  }
  if (labels.empty()) fail("it holds no labels");
  return labels;
}

}  // namespace overspill::io::geometry
