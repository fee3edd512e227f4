// Flags as text, which is how they are typed and how a run stores them: finding one in a list, and
// parsing its value.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace overspill::training {

using Words = std::vector<std::string>;

/// Of `--name` or `--name=value`.
inline std::string flag_name(const std::string& flag) { return flag.substr(0, flag.find('=')); }

/// What follows the last `flag`, which is empty if nothing does.
inline std::optional<std::string> given_value(const Words& words, const std::string& flag) {
  std::optional<std::string> value;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == flag) value = i + 1 < words.size() ? words[i + 1] : "";
    if (words[i].starts_with(flag + "=")) value = words[i].substr(flag.size() + 1);
  }
  return value;
}

/// Whether `words` have `flag`, or one that takes its place, so that a file's must give way.
inline bool is_overridden(const std::string& flag, const Words& words) {
  const std::map<std::string, std::string> rivals{{"--epochs", "--steps"},
                                                  {"--data", "--input-shape"},
                                                  {"--warmup-epochs", "--warmup-steps"},
                                                  {"--resume", "--overwrite"}};
  for (const auto& [one, other] : rivals) {
    if ((flag == one && given_value(words, other)) || (flag == other && given_value(words, one)))
      return true;
  }
  return given_value(words, flag).has_value();
}

/// Parses a flag's value into its target. A refusal is std::invalid_argument, and names the flag.
struct FlagSetter {
  template <class Target, class Parse>
  FlagSetter(const char* flag, Target& target, Parse parse)
      : name(flag), set([flag, &target, parse](const std::string& text) {
          try {
            target = parse(text);
          } catch (const std::invalid_argument& problem) {
            throw std::invalid_argument(fmt::format("{}: {}", flag, problem.what()));
          }
        }) {}

  std::string name;
  std::function<void(const std::string&)> set;
};

/// A parser of numbers from `low` to `high`, which `expected` describes.
template <class Number>
auto number(Number low, Number high, const std::string& expected) {
  return [=](const std::string& text) {
    Number value{};
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || !(value >= low && value <= high)) {
      throw std::invalid_argument(fmt::format("expected {}, not '{}'", expected, text));
    }
    return value;
  };
}

template <class Number = std::int64_t>
auto whole_number(int low, int high) {
  return number<Number>(low, high, fmt::format("a whole number from {} to {}", low, high));
}

inline std::string some_text(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("expected a value, but it is empty");
  return text;
}

/// A parser of what `parse` takes, separated by commas.
template <class Parse>
auto list_of(Parse parse) {
  return [=](const std::string& text) {
    std::vector<decltype(parse(text))> items;
    std::istringstream list(text.empty() ? "," : text);
    for (std::string item; std::getline(list, item, ',');) {
      constexpr const char* kSpaces = " \t\n\v\f\r";
      item.erase(0, item.find_first_not_of(kSpaces));
      items.push_back(parse(item.erase(item.find_last_not_of(kSpaces) + 1)));
    }
    return items;
  };
}

inline const auto from_one = whole_number(1, 1'000'000'000);
inline const auto from_zero = whole_number(0, 1'000'000'000);
inline const auto any_seed = number<std::uint64_t>(0, UINT64_MAX, "a whole number of 0 or more");

}  // namespace overspill::training
