#include "labelling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "files.hpp"
#include "io/exact_json.hpp"
#include "io/names.hpp"

namespace overspill::io {
namespace {

using Names = std::vector<std::string>;

/// `prepare` names a class by the value that it had in the raw files.
bool has_value(const std::string& name, std::optional<std::int64_t> wanted) {
  std::int64_t value = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), end, value);
  return parsed.ec == std::errc() && parsed.ptr == end && value == wanted;
}

std::optional<std::int64_t> place_of_value(const Names& names, std::optional<std::int64_t> value) {
  const auto found =
      std::ranges::find_if(names, [&](const std::string& name) { return has_value(name, value); });
  return found != names.end() ? std::optional(found - names.begin()) : std::nullopt;
}

}  // namespace

Labelling choose_labelling(const std::filesystem::path& path, const Names& stored,
                           const OpenOptions& options, Names& notes) {
  if (options.without_labels) return {};
  const Names& wanted = options.class_names.empty() ? stored : options.class_names;
  const std::optional<std::int64_t> value = options.ignored_value;
  const std::optional<std::int64_t> stranger =
      place_of_value(wanted, value) ? std::nullopt : place_of_value(stored, value);
  Labelling labelling{.ignored = options.ignored_label};
  if (!labelling.ignored) labelling.ignored = place_of_value(wanted, value);
  if (!labelling.ignored) labelling.ignored = stranger ? -1 : value;
  if (stranger)
    notes.push_back(fmt::format("--ignore-label leaves out the class '{}'", stored[*stranger]));
  if (value && labelling.ignored >= 0 && labelling.ignored < std::ssize(wanted)) {
    notes.push_back(
        fmt::format("--ignore-label {} leaves out the class '{}', which is label {} here", *value,
                    wanted[*labelling.ignored], *labelling.ignored));
  } else if (place_of_value(wanted, value)) {
    notes.push_back(
        fmt::format("--ignore-label {0} leaves out nothing, as when this run started; a "
                    "new run would leave out the class '{0}'",
                    *value));
  }

  // Runs of version 1 hold names as JSON shows them.
  if (stored == wanted || as_shown(stored) == wanted) return labelling;
  std::map<std::string, std::int32_t> places;
  for (const std::string& name : wanted) places.emplace(name, places.size());
  for (const std::string& name : stored) {
    if (!places.contains(name) && !has_value(name, value)) {
      refuse(path, fmt::format("the model was not trained on its class '{}'{}", name,
                               did_you_mean(name, wanted)));
    }
    labelling.renumbered.push_back(places.contains(name) ? places[name]
                                                         : labelling.ignored.value());
  }
  return labelling;
}

}  // namespace overspill::io
