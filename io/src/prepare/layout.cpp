#include "prepare/layout.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "files.hpp"
#include "io/names.hpp"
#include "io/text.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

std::optional<SplitName> split_in_name(const fs::path& path) {
  return as_split_name(path.filename(), Validation::is_test);
}

bool is_bare_split_name(const std::string& name) {
  const std::optional<SplitName> split = split_in_name(name);
  return split && split->pattern == "*";
}

/// A folder's path, taken apart.
struct Place {
  std::optional<bool> is_test;
  std::vector<std::string> names;  ///< Those that name no split.
  std::size_t names_above_split = 0;
};

class FolderTree {
 public:
  void add(const fs::path& folder) {
    fs::path parent;
    for (const fs::path& part : folder) {
      children_[parent].insert(part);
      parent /= part;
    }
    children_.try_emplace(parent);
  }

  [[nodiscard]] Place place_of(const fs::path& folder) const {
    Place place;
    fs::path parent;
    fs::path split_folder;
    for (const fs::path& part : folder) {
      // Archives unpack to seg_train/seg_train.
      const bool repeats_split =
          parent == split_folder && part == parent.filename() && children_.at(parent).size() == 1;
      if (const auto is_test = place.is_test ? std::nullopt : split_of(parent, part)) {
        place.is_test = is_test;
        place.names_above_split = place.names.size();
        split_folder = parent / part;
      } else if (part != "points" && !repeats_split) {
        place.names.push_back(part);
      }
      parent /= part;
    }
    return place;
  }

 private:
  /// A longer name needs its twin, as training_set has test_set, since test_tube is a class.
  [[nodiscard]] std::optional<bool> split_of(const fs::path& parent, const fs::path& name) const {
    const std::optional<SplitName> own = split_in_name(name);
    if (!own) return std::nullopt;
    const std::set<std::string>& siblings = children_.at(parent);
    for (const std::string& sibling : siblings) {
      const std::optional<SplitName> other = split_in_name(sibling);
      if (other && other->pattern == own->pattern && other->is_test != own->is_test)
        return own->is_test;
    }
    const std::set<std::string>& inside = children_.at(parent / name);
    const bool is_vehicle = lower_case_name(name) == "train" && siblings.size() > 1 &&
                            std::ranges::all_of(inside, is_bare_split_name);
    return own->pattern != "*" || is_vehicle ? std::nullopt : std::optional(own->is_test);
  }

  std::map<std::string, std::set<std::string>> children_;
};

/// The folders that lie around all of `places`, as an archive's own does.
std::vector<std::string> wrapper_of(const std::vector<const Place*>& places) {
  for (std::vector<std::string> wrapper;;) {
    const std::size_t depth = wrapper.size();
    std::set<std::string> here;
    bool goes_on = false;
    for (const Place* place : places) {
      if (place->names.size() > depth) here.insert(place->names[depth]);
      goes_on = goes_on || place->names.size() > depth + 1;
    }
    if (here.size() != 1 || !goes_on) return wrapper;
    wrapper.push_back(*here.begin());
  }
}

std::vector<std::string> read_json_list(const fs::path& list) {
  const auto entries = nlohmann::json::parse(read_text(list), nullptr, false);
  if (!entries.is_array() ||
      !std::ranges::all_of(entries, [](const auto& entry) { return entry.is_string(); })) {
    refuse(list, "expected a JSON list of names");
  }
  return entries;
}

}  // namespace

void read_folder_layout(std::vector<Source>& sources) {
  const auto folder_of = [](const Source& source) { return fs::path(source.name).parent_path(); };
  FolderTree tree;
  std::map<std::string, Place> places;
  for (const Source& source : sources) {
    if (places.try_emplace(folder_of(source)).second) tree.add(folder_of(source));
  }
  std::set<bool> splits;
  for (auto& [folder, place] : places) {
    place = tree.place_of(folder);
    if (place.is_test) splits.insert(*place.is_test);
  }
  // Beside both splits, other folders are strays, and have no say in the layout.
  std::vector<const Place*> telling;
  for (const auto& [folder, place] : places) {
    if (place.is_test || splits.size() < 2) telling.push_back(&place);
  }
  const std::vector<std::string> wrapper = wrapper_of(telling);
  const bool splits_hold_classes =
      splits.size() == 2 && std::ranges::all_of(telling, [&](const Place* place) {
        return place->names_above_split <= wrapper.size();
      });
  for (Source& source : sources) {
    const Place& place = places.at(folder_of(source));
    source.is_test = place.is_test;
    if (place.names.size() > wrapper.size() && (place.is_test || !splits_hold_classes) &&
        std::equal(wrapper.begin(), wrapper.end(), place.names.begin())) {
      source.category = place.names[wrapper.size()];
    }
  }
}

void apply_val_annotations(const fs::path& root, std::vector<Source>& sources) {
  const auto is_list = [](const fs::path& file) {
    return file.filename() == "val_annotations.txt";
  };
  for (const fs::path list : find_raw_files(root, is_list)) {
    std::map<std::string, std::string> classes;
    for (Line line : read_entries(list)) {
      std::ranges::replace_if(
          line.text, [](char c) { return c == '"' || c == ',' || c == ';'; }, ' ');
      std::string name;
      std::istringstream words(line.text);
      if (!(words >> name) || !(words >> classes[name]))
        refuse(list, "line " + std::to_string(line.number) + " is not a file's name and its class");
    }
    for (Source& source : sources) {
      if (source.is_test != true) continue;
      const bool is_beside = source.path.starts_with((list.parent_path() / "").native());
      source.category = is_beside ? classes[fs::path(source.path).filename()] : "";
    }
  }
}

void apply_split_lists(const fs::path& root, std::vector<Source>& sources) {
  std::set<std::string> tested;  // As STEM or CATEGORY/STEM.
  for (const std::string& list : find_raw_files(root, [](const fs::path& path) {
         const std::string name = lower_case_name(path);
         return name == "shuffled_test_file_list.json" || name == "shuffled_val_file_list.json";
       })) {
    for (const fs::path name : read_json_list(list))
      tested.insert(name.parent_path().filename() / name.filename());
  }
  const bool has_categories = !categories_of(sources).empty();
  const auto has_training_list = [&](const SplitName& own) {
    return std::ranges::any_of(sources, [&](const Source& source) {
      const auto other = source.category.empty() ? split_in_name(source.path) : std::nullopt;
      return other && !other->is_test && other->pattern == own.pattern;
    });
  };
  for (const Source& source : sources) {
    if (!has_categories || !source.category.empty()) continue;
    const std::optional<SplitName> split = split_in_name(source.path);
    if (!split || !split->is_test || !split->pattern.ends_with("*.txt")) continue;
    if (!split->is_whole_word && !has_training_list(*split) &&
        words_of(fs::path(source.path).stem()).back() != "eval")
      continue;
    for (const Line& line : read_entries(source.path)) {
      const fs::path name = line.text;
      tested.insert(name.parent_path().filename() / name.stem());
    }
  }
  const auto is_listed = [&](const Source& source) {
    const fs::path stem = fs::path(source.path).stem();
    return tested.contains(stem) || tested.contains(source.category / stem);
  };
  if (tested.empty() || std::ranges::none_of(sources, is_listed)) return;
  for (Source& source : sources) {
    if (!source.is_test) source.is_test = is_listed(source);
  }
}

}  // namespace overspill::io
