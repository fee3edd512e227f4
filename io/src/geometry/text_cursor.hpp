// Scans text for numbers without allocating. Every loop here relies on the NUL that ends a
// std::string to stop it, and so needs no check of bounds.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace overspill::io::geometry {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}
constexpr bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
constexpr bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }
constexpr bool is_control(char letter) {
  return (static_cast<unsigned char>(letter) < ' ' && letter != '\t') || letter == '\x7F';
}

/// Whether it is an integer that a double holds exactly.
constexpr bool is_whole(double value) {
  return value >= -0x1p53 && value <= 0x1p53 &&
         static_cast<double>(static_cast<std::int64_t>(value)) == value;
}

/// A file's words, made short and printable for a message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string shown = "'";
  for (const char letter : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(letter);
    shown += byte < ' ' || byte > '~' ? fmt::format("\\x{:02X}", byte) : std::string(1, letter);
  }
  return shown + (text.size() > kLongest ? "...'" : "'");
}

/// Reads the number at `at`, and returns its end; or null if there is none.
[[gnu::always_inline]] inline const char* scan_number(const char* at, const char* end,
                                                      double& value, char decimal_mark = '.') {
  // With up to 15 digits both operands of the division are exact, so it rounds as from_chars does,
  // in a third of the time.
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  static constexpr std::array kSigns{1.0, -1.0};  // A branch on the sign is mispredicted.
  const std::size_t negative = *at == '-' ? 1 : 0;
  const char* next = at + negative;
  std::uint64_t digits = 0;
  const auto scan_digits = [&] {
    const char* first = next;
    for (; is_digit(*next); ++next) digits = digits * 10 + (*next - '0');
    return static_cast<std::size_t>(next - first);
  };
  const std::size_t whole = scan_digits();
  std::size_t decimals = 0;
  if (*next == decimal_mark) {
    ++next;
    decimals = scan_digits();
  }
  if (whole + decimals > 0 && whole + decimals < kPowers.size() && *next != 'e' && *next != 'E') {
    value = kSigns[negative] * static_cast<double>(static_cast<std::int64_t>(digits));
    if (decimals > 0) value /= kPowers[decimals];
    return next;
  }
  if (decimal_mark != '.') return nullptr;
  const std::from_chars_result result =
      std::from_chars(at + (*at == '+' && at[1] != '-' ? 1 : 0), end, value);
  return result.ec == std::errc() ? result.ptr : nullptr;
}

/// Walks lines that end in LF, CRLF or CR, and the words on them. The text must outlive it.
class TextCursor {
 public:
  explicit TextCursor(const std::string& text)
      : at_(text.data()), line_start_(at_), end_(at_ + text.size()) {}

  [[nodiscard]] std::int64_t line_number() const { return line_number_; }
  [[nodiscard]] std::string_view rest() const { return {at_, end_}; }
  /// All of the current line, without its end.
  [[nodiscard]] std::string_view line() const {
    return {line_start_, std::find_if(at_, end_, is_line_end)};
  }

  /// Passes blank lines and `#` comments. False at the end of the text.
  bool find_content() {
    while (line_is_done()) {
      if (at_ == end_) return false;
      next_line();
    }
    return true;
  }

  void next_line() {
    while (!is_line_end(*at_) && at_ != end_) ++at_;
    if (at_ != end_) at_ += *at_ == '\r' && at_[1] == '\n' ? 2 : 1;
    line_start_ = at_;
    ++line_number_;
  }

  /// Passes blanks, and says whether the line has nothing left but a comment.
  bool line_is_done() {
    skip_blanks();
    return is_line_end(*at_) || *at_ == '#' || at_ == end_;
  }

  /// `bytes` must not pass the end of the line.
  void skip(std::size_t bytes) { at_ += bytes; }

  /// Empty at the end of the line.
  std::string_view word() {
    skip_blanks();
    const char* start = at_;
    while (!ends_word(at_)) ++at_;
    return {start, at_};
  }

  /// Takes the next word only if it is a number.
  [[gnu::always_inline]] bool number(double& value) {
    skip_blanks();
    const char* next = scan_number(at_, end_, value);
    if (next == nullptr || !ends_word(next)) return false;
    at_ = next;
    return true;
  }

  /// Takes the next word only if it is a whole number, from 0. `3.0` is one.
  [[gnu::always_inline]] bool count(std::uint64_t& value) {
    constexpr std::ptrdiff_t kMostDigits = 18;
    skip_blanks();
    const char* next = at_;
    for (value = 0; is_digit(*next); ++next) value = value * 10 + (*next - '0');
    if (next == at_ || next - at_ > kMostDigits || !ends_word(next)) return decimal_count(value);
    at_ = next;
    return true;
  }

 private:
  void skip_blanks() {
    while (is_blank(*at_)) ++at_;
  }

  bool ends_word(const char* at) const { return is_blank(*at) || is_line_end(*at) || at == end_; }

  bool decimal_count(std::uint64_t& value) {
    TextCursor ahead = *this;
    double real = 0;
    if (!ahead.number(real) || !is_whole(real) || real < 0) return false;
    value = static_cast<std::uint64_t>(real);
    *this = ahead;
    return true;
  }

  const char* at_;
  const char* line_start_;
  const char* end_;
  std::int64_t line_number_ = 1;
};

}  // namespace overspill::io::geometry
