#include "io/names.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <stdexcept>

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

}  // namespace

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
    if (std::any_of(names.begin(), names.end(),
                    [&](const std::string& name) { return matches(pattern, name); }))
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
