// The flags of each command, and the tools to declare them with.
#pragma once

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "arguments.hpp"

namespace overspill::cli {

/// A parser of one of two words, which gives whether it is the second.
inline auto either(const char* no, const char* yes) {
  return [=](const std::string& text) {
    if (text != no && text != yes)
      throw std::invalid_argument(fmt::format("expected {} or {}, not '{}'", no, yes, text));
    return text == yes;
  };
}

/// Adds flags to a command, under one heading of its help.
struct Group {
  CLI::App& command;
  Arguments& arguments;
  const char* title = "Options";

  [[nodiscard]] Group under(const char* heading) const { return {command, arguments, heading}; }

  template <class Target, class Parse>
  CLI::Option* value(const char* name, const char* kind, Target& target, Parse parse,
                     const std::string& help) const {
    return add(name, kind, FlagSetter(name, target, parse).set, help);
  }

  void flag(const char* name, bool& target, const char* help) const {
    command.add_flag(name, target, help)->group(title);
  }

  // A setting is a flag that a run stores, so RunConfig::set parses it.
  CLI::Option* setting(const std::string& name, const char* kind, const std::string& help) const {
    const auto set = [&config = arguments.config, name](const std::string& text) {
      config.set(name + "=" + text);
    };
    return add(name, kind, set, help);
  }

  void switch_setting(const std::string& name, const char* help) const {
    const CLI::callback_t set = [&config = arguments.config, name](const Words& values) {
      bool is_on = false;
      if (!CLI::detail::lexical_cast(values.back(), is_on)) return false;
      config.set(is_on ? name : name + "=false");
      return true;
    };
    command.add_option(name, set, help)->expected(0)->take_last()->group(title);
  }

  template <class Enumeration>
  void choice_setting(const char* name, Enumeration usual, const char* help) const {
    setting(name, "NAME",
            fmt::format("{}: {} (default {})", help, fmt::join(words_for(usual), ", "),
                        name_of(usual)));
  }

  CLI::Option* add(const std::string& name, const char* kind,
                   const std::function<void(const std::string&)>& set,
                   const std::string& help) const {
    return command.add_option_function<std::string>(name, set, help)
        ->type_name(kind)
        ->take_last()
        ->group(title);
  }
};

void add_common_flags(const Group& group);
void add_key_flags(const Group& group);
/// For `train`, `plan` and `profile`.
void add_training_flags(const Group& flags);
/// For `eval` and `predict`.
void add_evaluation_flags(const Group& flags);
void add_doctor_flags(const Group& options);
void add_prepare_flags(const Group& flags, RawData kind);
void add_inspect_flags(const Group& options);

}  // namespace overspill::cli
