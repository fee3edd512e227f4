// Matching the names that users type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace overspill::io {

/// "; did you mean 'NAME'?" for the nearest of `names`, or nothing if none is near `word`.
std::string did_you_mean(const std::string& word, const std::vector<std::string>& names);

/// Whether a shell pattern matches a dotted name, or a module that holds it: `layer1` and `*.conv1`
/// both match `layer1.0.conv1.weight`.
bool matches(const std::string& pattern, const std::string& name);

/// Whether the last of `patterns` that matches `name` is one without a leading `!`. If the first
/// has one, the list starts from every name.
bool selects(const std::vector<std::string>& patterns, const std::string& name);

/// Throws std::invalid_argument if one of `patterns` matches none of `names`, which are of `kind`.
void require_matches(const std::vector<std::string>& patterns,
                     const std::vector<std::string>& names, const std::string& kind);

/// With commas between them, and "..." for those after the first `most`.
std::string listed(std::vector<std::string> names, std::size_t most);

/// The runs of letters in a name, in lower case. A capital after a small letter starts another.
std::vector<std::string> words_of(const std::string& name);

/// What a file's or a folder's name says of its split.
struct SplitName {
  bool is_test = false;
  bool is_whole_word = false;  ///< If not, it may be chance, as in "latest".
  bool starts_word = false;    ///< As in "testpoints", and in any whole word.
  bool names_both = false;     ///< Then the other members are about the first of the words.
  std::string pattern;         ///< The name in lower case, with "*" for the word.
};

enum class Validation : std::uint8_t { is_no_split, is_test };

std::optional<SplitName> as_split_name(const std::string& name, Validation validation);

}  // namespace overspill::io
