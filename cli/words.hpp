// Looking at a command line before it is parsed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace overspill::cli {

using Words = std::vector<std::string>;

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

}  // namespace overspill::cli
