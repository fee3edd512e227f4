#include "prepare/sources.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "files.hpp"
#include "listing.hpp"
#include "prepare/layout.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

bool is_litter(const fs::path& path) {
  const std::string name = lower_case_name(path);
  static const std::set<std::string> documents{"readme",  "license",   "licence",
                                               "copying", "changelog", "citation"};
  const bool is_text = name.ends_with(".txt") || name.ends_with(".md");
  return name.starts_with('.') || name == "__macosx" || name == "__pycache__" || name == "@eadir" ||
         name == "$recycle.bin" ||
         (is_text && documents.contains(name.substr(0, name.find_first_of("._- "))));
}

/// Test classes that training lacks mostly mean that the folders were misread.
void check_test_classes(const std::vector<Source>& sources, const Preparation& options,
                        PreparedData& outcome) {
  std::set<std::string> trained;
  std::set<std::string> tested;
  for (const Source& source : sources)
    (source.is_test.value_or(false) ? tested : trained).insert(source.category);
  const std::size_t shared =
      std::erase_if(tested, [&](const std::string& name) { return trained.contains(name); });
  if (tested.empty() || trained.empty()) return;
  if (shared == 0) {
    refuse(options.source,
           fmt::format("the splits share no class: the test folders start with '{}', and the "
                       "training folders with '{}'",
                       *tested.begin(), *trained.begin()));
  }
  outcome.warnings.push_back(
      fmt::format("the training split lacks {} of the test classes, starting with '{}'",
                  tested.size(), *tested.begin()));
}

}  // namespace

Random Source::random(std::uint64_t seed) const {
  for (const unsigned char letter : name) seed = (seed ^ letter) * 0x100000001b3ULL + 1;
  return Random(seed);
}

std::vector<std::string> find_raw_files(const fs::path& root, const FileTest& wanted) {
  std::error_code failure;
  if (!fs::is_directory(root, failure)) {
    require_file(root);
    return wanted(root) ? std::vector{root.string()} : std::vector<std::string>{};
  }
  if (fs::exists(root / kTrainList, failure) && std::ranges::any_of(files_in(root), named_as_shard))
    refuse(root, "this is an HDF5 data set already, which 'overspill train --data' reads as it is");
  std::vector<std::string> files;  // A path takes several times the memory, for its parts.
  // Each folder comes with the real paths of those above it, so that a link cannot lead in a
  // circle.
  std::vector<std::pair<fs::path, std::set<fs::path>>> pending{{root, {}}};
  while (!pending.empty()) {
    auto [folder, above] = std::move(pending.back());
    pending.pop_back();
    if (!above.insert(fs::weakly_canonical(folder, failure)).second) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
      std::error_code unknown;  // A broken link is listed, so that opening it names it.
      if (is_litter(entry.path())) continue;
      if (entry.is_directory(unknown)) {
        if (!fs::exists(entry.path() / kTrainSources, unknown))
          pending.emplace_back(entry.path(), above);
      } else if (wanted(entry.path())) {
        files.push_back(entry.path());
      }
    }
    if (failure) refuse(folder, failure.message());
  }
  std::sort(files.begin(), files.end(), naturally_before);
  return files;
}

std::vector<Source> group_sources(const fs::path& root, const std::vector<std::string>& files,
                                  const std::function<fs::path(const fs::path&)>& owner) {
  std::vector<Source> sources;
  if (!owner) sources.reserve(files.size());
  std::map<std::string, std::size_t> places;
  for (const std::string& file : files) {
    const fs::path path = owner ? owner(file) : fs::path(file);
    const std::size_t place =
        owner ? places.try_emplace(path, sources.size()).first->second : sources.size();
    if (place == sources.size()) {
      const fs::path name = path.lexically_relative(root);
      const bool inside = !name.empty() && name != "." && *name.begin() != "..";
      sources.push_back(
          {path, inside ? name : fs::weakly_canonical(fs::absolute(path)).filename()});
    }
    if (owner) sources[place].files.push_back(file);
  }
  read_folder_layout(sources);
  return sources;
}

std::vector<std::string> categories_of(const std::vector<Source>& sources) {
  std::set<std::string, decltype(&naturally_before)> names(naturally_before);
  for (const Source& source : sources) {
    if (!source.category.empty()) names.insert(source.category);
  }
  return {names.begin(), names.end()};
}

void require_categories(std::vector<Source>& sources, const Preparation& options,
                        PreparedData& outcome, const std::string& remedy) {
  if (categories_of(sources).empty()) {
    refuse(options.source,
           "expected a folder for each class, as CLASS/train, train/CLASS or CLASS" + remedy);
  }
  for (const Source& source : sources) {
    const bool may_be_list = name_ends_in(source.path, {".txt", ".csv"});
    if (!source.category.empty() || may_be_list) continue;
    if (options.strict) refuse(source.path, "it lies in no class folder");
    outcome.skipped.push_back({source.path, "it lies in no class folder"});
  }
  std::erase_if(sources, [](const Source& source) { return source.category.empty(); });
  check_test_classes(sources, options, outcome);
}

void mark_unlabelled(std::vector<Source>& sources) {
  for (Source& source : sources) {
    source.category = "unlabelled";
    source.is_test = true;
  }
}

void settle_splits(std::vector<Source>& sources, const Preparation& options,
                   PreparedData& outcome) {
  const auto count = [&](std::optional<bool> split) {
    return std::ranges::count_if(sources, [&](const Source& source) {
      return source.is_test == split && !source.stands_in;
    });
  };
  if (count(true) > 0) {
    if (options.test_fraction)
      outcome.warnings.emplace_back("the files have a test split, so the test fraction is ignored");
    if (count(std::nullopt) > 0 && count(false) > 0) {
      outcome.warnings.push_back(fmt::format(
          "{} files lie in neither split, and are used for training", count(std::nullopt)));
    }
    for (Source& source : sources) source.is_test = source.is_test.value_or(false);
    return;
  }
  const double fraction = options.test_fraction.value_or(0.2);
  std::map<std::string, std::vector<std::pair<std::size_t, Source*>>> categories;
  for (Source& source : sources) {
    if (!source.stands_in)
      categories[source.category].emplace_back(source.random(~options.seed).bits(), &source);
  }
  // Rounding carries over, so that small categories add up to the fraction too.
  double owed = 0;
  for (auto& category : categories) {
    auto& members = category.second;
    std::sort(members.begin(), members.end());
    owed += fraction * static_cast<double>(members.size());
    const long held_out = std::clamp<long>(std::lround(owed), 0, std::ssize(members) - 1);
    owed -= static_cast<double>(held_out);
    for (long i = 0; i < std::ssize(members); ++i) members[i].second->is_test = i < held_out;
  }
  for (std::size_t i = 1; i < sources.size(); ++i) {
    if (sources[i].stands_in) sources[i].is_test = sources[i - 1].is_test;
  }
  if (!options.test_fraction) {
    outcome.warnings.push_back(
        fmt::format("there is no test split, so {} of {} are held out, by a test fraction of {}",
                    count(true), count(true) + count(false), fraction));
  }
}

}  // namespace overspill::io
