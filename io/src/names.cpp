#include "io/names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <stdexcept>

#include "files.hpp"

namespace overspill::io {
namespace {

/// Without case and punctuation, in which typed names differ most.
std::string letters_of(const std::string& name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

/// Insertions, deletions, substitutions and swaps of neighbours.
std::size_t edits_between(const std::string& a, const std::string& b) {
  std::vector rows(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(rows[0].begin(), rows[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    rows[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      rows[i][j] = std::min({rows[i - 1][j] + 1, rows[i][j - 1] + 1,
                             rows[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        rows[i][j] = std::min(rows[i][j], rows[i - 2][j - 2] + 1);
    }
  }
  return rows.back().back();
}

std::string without_negation(const std::string& pattern) {
  return pattern.substr(pattern.starts_with('!') ? 1 : 0);
}

/// Each word, with where it starts.
std::vector<std::pair<std::size_t, std::string>> place_words(const std::string& name) {
  std::vector<std::pair<std::size_t, std::string>> words;
  unsigned char before = 0;
  for (std::size_t at = 0; at < name.size(); before = name[at++]) {
    const unsigned char letter = name[at];
    if (std::isalpha(letter) == 0) continue;
    if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0))
      words.emplace_back(at, "");
    words.back().second += static_cast<char>(std::tolower(letter));
  }
  return words;
}

}  // namespace

std::string listed(std::vector<std::string> names, std::size_t most) {
  if (names.size() > most) names[most] = "...";
  names.resize(std::min(names.size(), most + 1));
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

std::vector<std::string> words_of(const std::string& name) {
  std::vector<std::string> words;
  for (auto& word : place_words(name)) words.push_back(std::move(word.second));
  return words;
}

std::optional<SplitName> as_split_name(const std::string& name, Validation validation) {
  // As in "trainset", which counts as a whole word.
  static const std::set<std::string> endings{"",     "s",    "set",   "data", "dataset",
                                             "list", "file", "files", "val"};
  std::vector<std::string> keys{"training", "train", "testing", "test"};
  if (validation == Validation::is_test) keys.insert(keys.end(), {"validation", "valid", "val"});
  const std::string lower = lower_case_name(name);
  const auto words = place_words(name);
  const auto found_at = [&](std::size_t at, const std::string& key, bool is_whole_word,
                            bool starts_word) {
    return SplitName{!key.starts_with("train"), is_whole_word, starts_word, false,
                     std::string(lower).replace(at, key.size(), "*")};
  };
  std::optional<SplitName> split;
  for (const auto& [at, word] : words) {
    for (const std::string& key : keys) {
      if (!word.starts_with(key) || !endings.contains(word.substr(key.size()))) continue;
      const SplitName own = found_at(at, key, true, true);
      if (!split) split = own;
      split->names_both = split->names_both || own.is_test != split->is_test;
    }
  }
  for (const auto& [at, word] : words) {
    for (const std::string& key : keys) {
      if (!split && word.starts_with(key)) split = found_at(at, key, false, true);
    }
  }
  for (const std::string& key : keys) {
    const std::size_t at = lower.rfind(key);
    if (!split && at != std::string::npos) split = found_at(at, key, false, false);
  }
  return split;
}

std::string did_you_mean(const std::string& word, const std::vector<std::string>& names) {
  constexpr std::size_t kLongest = 200;
  const std::string typed = letters_of(word.substr(0, kLongest));
  const std::size_t most = std::max<std::size_t>(typed.size() / 3, 1);
  std::size_t least = most + 2;
  std::string hint;
  for (const std::string& name : names) {
    const std::string known = letters_of(name);
    std::size_t edits = edits_between(typed, known);
    const bool is_part = std::min(typed.size(), known.size()) >= 3 &&
                         (known.find(typed) != std::string::npos || typed.starts_with(known));
    if (edits > most) edits = is_part ? most + 1 : least;
    if (edits >= least) continue;
    least = edits;
    hint = fmt::format("; did you mean '{}'?", name);
  }
  return hint;
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

bool selects(const std::vector<std::string>& patterns, const std::string& name) {
  bool selected = !patterns.empty() && patterns.front().starts_with('!');
  for (const std::string& pattern : patterns) {
    if (matches(without_negation(pattern), name)) selected = !pattern.starts_with('!');
  }
  return selected;
}

void require_matches(const std::vector<std::string>& patterns,
                     const std::vector<std::string>& names, const std::string& kind) {
  for (const std::string& given : patterns) {
    const std::string pattern = without_negation(given);
    std::vector<std::string> modules;
    for (const std::string& name : names) {
      for (std::size_t dot = name.find('.'); dot != std::string::npos;
           dot = name.find('.', dot + 1))
        modules.push_back(name.substr(0, dot));
      modules.push_back(name);
    }
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches(pattern, name); }))
      continue;
    const std::string hint = did_you_mean(pattern, modules);
    throw std::invalid_argument(fmt::format(
        "'{}' matches no {}{}", pattern, kind,
        names.empty() ? ": the model has none"
        : !hint.empty()
            ? hint
            : fmt::format("; they run from '{}' to '{}'", names.front(), names.back())));
  }
}

}  // namespace overspill::io
