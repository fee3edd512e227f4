#include "config_file.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/names.hpp"
#include "io/text.hpp"

namespace overspill::cli {
namespace {

toml::table parse(const std::string& path) {
  std::string text = io::read_text(path);
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& problem) {
    throw std::invalid_argument(fmt::format(
        "{}: line {} is not TOML, which has lines such as model = \"vgg16\" and # comments ({})",
        path, problem.source().begin.line, problem.description()));
  }
}

/// As it would be typed, or nothing if it is neither text nor a number.
std::optional<std::string> scalar_text(const toml::node& value) {
  if (value.is_string()) return value.as_string()->get();
  if (value.is_integer()) return fmt::format("{}", value.as_integer()->get());
  if (value.is_floating_point()) return fmt::format("{}", value.as_floating_point()->get());
  return std::nullopt;
}

/// A list is typed with commas.
std::optional<std::string> value_text(const toml::node& value) {
  if (!value.is_array()) return scalar_text(value);
  std::string text;
  for (const toml::node& item : *value.as_array()) {
    const std::optional<std::string> part = scalar_text(item);
    if (!part) return std::nullopt;
    text += (text.empty() ? "" : ",") + *part;
  }
  return text;
}

}  // namespace

void add_config_flags(Words& words, std::size_t command_words, const KnownFlags& known) {
  const std::optional<std::string> path = given_value(words, "--config");
  if (!path || path->empty()) return;
  const toml::table root = parse(*path);
  const std::set<std::string> commands{"train",  "plan",    "profile", "prepare",
                                       "eval",   "predict", "doctor",  "inspect",
                                       "images", "shapes",  "scenes"};
  std::set<std::string> own(words.begin(), words.begin() + command_words);
  if (own.contains("plan") || own.contains("profile")) own.insert("train");
  const bool evaluates = own.contains("eval") || own.contains("predict");
  Words names;
  for (const auto& flag : known) names.push_back(flag.first.substr(2));

  Words flags;
  std::vector<const toml::table*> tables{&root};
  for (std::size_t i = 0; i < tables.size(); ++i) {
    for (const auto& entry : *tables[i]) {
      std::string key(entry.first.str());
      const toml::node& value = entry.second;
      const auto refusal = [&](const std::string& problem) {
        return std::invalid_argument(fmt::format(
            "{}: line {}: '{}' {}", *path, value.source().begin.line, entry.first.str(), problem));
      };
      if (value.is_table()) {
        // A later flag wins, and [train] gives way to the command's own table.
        if (own.contains(key) || !commands.contains(key))
          tables.insert(key == "train" ? tables.begin() + i + 1 : tables.end(), value.as_table());
        continue;
      }
      std::replace(key.begin(), key.end(), '_', '-');
      const std::string flag = "--" + key;
      if (flag == "--config" || !known.contains(flag)) {
        throw refusal("is not a flag of this command" +
                      (evaluates ? "; flags for training alone belong under [train]"
                                 : io::did_you_mean(key, names)));
      }
      if (is_overridden(flag, words)) continue;
      if (value.is_boolean()) {
        if (!known.at(flag)) throw refusal("needs a value, not true or false");
        if (value.as_boolean()->get()) flags.push_back(flag);
        continue;
      }
      const std::optional<std::string> text = value_text(value);
      if (!text) throw refusal("must be text, a number, a list of those, true or false");
      if (text->empty() && !value.is_array()) throw refusal("is empty");
      if (!text->empty()) flags.push_back(flag + "=" + *text);
    }
  }
  words.insert(words.begin() + command_words, flags.begin(), flags.end());
}

}  // namespace overspill::cli
