// The flags of each command, and the tools to declare them with.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>

#include "arguments.hpp"
#include "io/names.hpp"
#include "words.hpp"

namespace overspill::cli {

/// Each enumeration's words, in the order of its values.
inline Words words_for(Optimizer /*unused*/) { return {"sgd", "adam", "adamw"}; }
inline Words words_for(Schedule /*unused*/) { return {"constant", "cosine", "step"}; }
inline Words words_for(Strategy /*unused*/) { return {"auto", "offload", "recompute"}; }
inline Words words_for(Precision /*unused*/) { return {"fp32", "tf32"}; }

/// A parser of numbers from `low` to `high`, which `expected` describes.
template <class Number>
auto number(Number low, Number high, const char* expected) {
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

inline std::string some_text(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("expected a value, but it is empty");
  return text;
}

/// A parser of what `parse` takes, separated by commas.
template <class Parse>
auto list_of(Parse parse) {
  return [=](const std::string& text) {
    std::vector<decltype(parse(text))> items;
    for (const std::string& item : CLI::detail::split(text, ','))
      items.push_back(parse(CLI::detail::trim_copy(item)));
    return items;
  };
}

/// A parser of one of two words, which gives whether it is the second.
inline auto either(const char* no, const char* yes) {
  return [=](const std::string& text) {
    if (text != no && text != yes)
      throw std::invalid_argument(fmt::format("expected {} or {}, not '{}'", no, yes, text));
    return text == yes;
  };
}

inline const auto from_one =
    number<std::int64_t>(1, 1'000'000'000, "a whole number from 1 to 1000000000");
inline const auto from_zero =
    number<std::int64_t>(0, 1'000'000'000, "a whole number from 0 to 1000000000");
inline const auto any_seed = number<std::uint64_t>(0, UINT64_MAX, "a whole number of 0 or more");

/// Adds the flags of one group of a command.
struct Group {
  CLI::App& command;
  const char* title;

  template <class Target, class Parse>
  CLI::Option* value(const std::string& name, const std::string& kind, Target& target, Parse parse,
                     const std::string& help) const {
    return add(
        name, kind, [&target, parse](const std::string& text) { target = parse(text); }, help);
  }

  template <class Enumeration>
  void choice(const std::string& name, Enumeration& target, const std::string& help) const {
    const Words words = words_for(target);
    const auto parse = [words](const std::string& text) {
      const auto found = std::find(words.begin(), words.end(), text);
      if (found == words.end()) {
        throw std::invalid_argument(fmt::format("expected {}, not '{}'{}", fmt::join(words, " or "),
                                                text, io::did_you_mean(text, words)));
      }
      return static_cast<Enumeration>(found - words.begin());
    };
    value(name, "NAME", target, parse,
          fmt::format("{}: {} (default {})", help, fmt::join(words, ", "), name_of(target)));
  }

  /// A flag that adds to its list each time that it is given.
  void patterns(const std::string& name, Words& target, const std::string& help) const {
    value(name, "GLOB", target, list_of(some_text), help)->join(',');
  }

  void flag(const std::string& name, bool& target, const std::string& help) const {
    command.add_flag(name, target, help)->group(title);
  }

  CLI::Option* add(const std::string& name, const std::string& kind,
                   const std::function<void(const std::string&)>& store,
                   const std::string& help) const {
    const auto store_or_blame = [=](const std::string& text) {
      try {
        store(text);
      } catch (const std::invalid_argument& problem) {
        throw std::invalid_argument(name + ": " + problem.what());
      }
    };
    return command.add_option_function<std::string>(name, store_or_blame, help)
        ->type_name(kind)
        ->take_last()
        ->group(title);
  }
};

void add_common_flags(const Group& group, Arguments& arguments);
void add_key_flags(const Group& group, Arguments& arguments);
/// For `train`, `plan` and `profile`.
void add_training_flags(CLI::App& command, Arguments& arguments);
/// For `eval` and `predict`.
void add_evaluation_flags(CLI::App& command, Arguments& arguments);
void add_doctor_flags(CLI::App& command, Arguments& arguments);
void add_prepare_flags(CLI::App& command, RawData kind, Arguments& arguments);
void add_inspect_flags(CLI::App& command, Arguments& arguments);

}  // namespace overspill::cli
