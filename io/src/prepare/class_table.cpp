#include "prepare/class_table.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "files.hpp"
#include "io/text.hpp"

namespace overspill::io {

ClassTable::ClassTable(const std::filesystem::path& classes_file) : file_(classes_file) {
  if (file_.empty()) return;
  for (const Line& line : read_entries(file_)) {
    if (!places_.emplace(line.text, names_.size()).second)
      refuse(file_, fmt::format("line {} repeats '{}'", line.number, line.text));
    names_.push_back(line.text);
  }
  if (names_.empty()) refuse(file_, "it names no class");
}

void ClassTable::declare(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (has(name)) continue;
    if (is_fixed())
      refuse(
          file_,
          fmt::format("it lacks the class '{}'; it must have one name a line, and starts with '{}'",
                      name, names_.front()));
    places_[name] = static_cast<std::int32_t>(names_.size());
    names_.push_back(name);
  }
}

bool ClassTable::has(const std::string& name) const { return places_.contains(name); }

std::string ClassTable::spelling_of(const std::string& name) const {
  const auto found = std::ranges::find_if(names_, [&](const std::string& known) {
    return strcasecmp(known.c_str(), name.c_str()) == 0;
  });
  return found != names_.end() ? *found : name;
}

std::int32_t ClassTable::code(const Key& key) {
  constexpr std::size_t kMostNumeric = 65536;
  if (key.second && codes_.size() > kMostNumeric) {
    throw std::invalid_argument(
        fmt::format("there are over {} different labels; is that the right column?", kMostNumeric));
  }
  return codes_.try_emplace(key, codes_.size()).first->second;
}

std::int32_t ClassTable::code(const std::string& name) { return code(Key{name, std::nullopt}); }

std::int32_t ClassTable::code(std::int64_t label, const std::string& group) {
  return code(Key{group, label});
}

ClassTable::Final ClassTable::finish() const {
  constexpr std::int64_t kMostKept = 256;
  const auto name_of = [](const Key& key) {
    if (!key.second) return key.first;
    return (key.first.empty() ? "" : key.first + "/") + std::to_string(*key.second);
  };
  Final final{names_, std::vector<std::int32_t>(codes_.size())};
  const bool all_named =
      std::ranges::all_of(codes_, [&](const auto& entry) { return has(name_of(entry.first)); });
  const std::int64_t limit = names_.empty() ? kMostKept : std::ssize(names_);
  const bool are_places = std::ranges::all_of(codes_, [&](const auto& entry) {
    const Key& key = entry.first;
    return key.second ? key.first.empty() && *key.second >= 0 && *key.second < limit
                      : has(key.first);
  });
  const bool keep_values =
      !all_named && are_places && (!names_.empty() || codes_.begin()->first.second == 0);
  for (const auto& [key, code] : codes_) {
    if (key.second && keep_values) {
      while (std::ssize(final.names) <= *key.second)
        final.names.push_back(std::to_string(final.names.size()));
      final.by_code[code] = static_cast<std::int32_t>(*key.second);
    } else if (has(name_of(key))) {
      final.by_code[code] = places_.at(name_of(key));
    } else if (is_fixed()) {
      refuse(file_, fmt::format("it lacks the label '{}'", name_of(key)));
    } else {
      final.by_code[code] = static_cast<std::int32_t>(final.names.size());
      final.names.push_back(name_of(key));
    }
  }
  return final;
}

}  // namespace overspill::io
