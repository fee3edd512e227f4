#include "config_file.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/text.hpp"

namespace overspill::cli {
namespace {

using Words = std::vector<std::string>;

bool is_given(const Words& words, const std::string& flag) {
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) {
    return word == flag || word.starts_with(flag + "=");
  });
}

std::optional<std::string> config_path(const Words& words) {
  constexpr std::string_view kJoined = "--config=";
  std::optional<std::string> path;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--config" && i + 1 < words.size()) path = words[i + 1];
    if (words[i].starts_with(kJoined)) path = words[i].substr(kJoined.size());
  }
  return path;
}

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

/// One of the two replaces the other, so the command line's wins over the file's.
bool is_overridden(const std::string& flag, const Words& words) {
  const std::map<std::string, std::string> rivals{{"--epochs", "--steps"},
                                                  {"--steps", "--epochs"},
                                                  {"--data", "--input-shape"},
                                                  {"--input-shape", "--data"}};
  return is_given(words, flag) || (rivals.contains(flag) && is_given(words, rivals.at(flag)));
}

}  // namespace

void add_config_flags(Words& words, std::size_t command_words, const FlagKind& kind_of) {
  const std::optional<std::string> path = config_path(words);
  if (!path) return;
  const toml::table root = parse(*path);
  const std::set<std::string> commands{"train",   "plan",   "profile", "prepare",
                                       "inspect", "images", "shapes",  "scenes"};
  std::set<std::string> own(words.begin(), words.begin() + command_words);
  if (own.contains("plan") || own.contains("profile")) own.insert("train");

  Words flags;
  std::vector<const toml::table*> tables{&root};
  for (std::size_t i = 0; i < tables.size(); ++i) {
    for (const auto& entry : *tables[i]) {
      std::string key(entry.first.str());
      const toml::node& value = entry.second;
      const auto refusal = [&](const char* problem) {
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
      const std::optional<bool> stands_alone = flag != "--config" ? kind_of(flag) : std::nullopt;
      if (!stands_alone) throw refusal("is not a flag of this command");
      if (is_overridden(flag, words)) continue;
      if (value.is_boolean()) {
        if (!*stands_alone) throw refusal("needs a value, not true or false");
        if (value.as_boolean()->get()) flags.push_back(flag);
      } else if (value.is_string()) {
        if (value.as_string()->get().empty()) throw refusal("is empty");
        flags.push_back(flag + "=" + value.as_string()->get());
      } else if (value.is_integer()) {
        flags.push_back(fmt::format("{}={}", flag, value.as_integer()->get()));
      } else if (value.is_floating_point()) {
        flags.push_back(fmt::format("{}={}", flag, value.as_floating_point()->get()));
      } else {
        throw refusal("must be text, a number, true or false");
      }
    }
  }
  words.insert(words.begin() + command_words, flags.begin(), flags.end());
}

}  // namespace overspill::cli
