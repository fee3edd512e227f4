#include "shard_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "files.hpp"
#include "io/names.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRemedy =
    "To choose, give --data a pattern such as 'FOLDER/*_x.h5', or list the shards in "
    "train_files.txt and test_files.txt";

struct Candidate {
  fs::path path;
  bool is_test = false;
  bool starts_word = false;
  std::string kind;  ///< Its name without the split and any numbers, which its siblings share.
};

bool names_augmentation(const std::string& name) {
  const std::vector<std::string> words = words_of(name);
  return std::ranges::any_of(
      words, [](const std::string& word) { return word == "aug" || word.starts_with("augment"); });
}

class Sorter {
 public:
  explicit Sorter(const std::vector<fs::path>& files) {
    std::vector<fs::path> nameless;
    for (const fs::path& file : files) {
      std::optional<SplitName> split = as_split_name(file.stem(), Validation::is_no_split);
      if (!split) {
        nameless.push_back(file);
        continue;
      }
      if (split->names_both)
        refuse(file, fmt::format("its name has both 'train' and 'test'. {}", kRemedy));
      std::erase_if(split->pattern, [](unsigned char c) { return std::isdigit(c) != 0; });
      candidates_.push_back({file, split->is_test, split->starts_word, split->pattern});
      splits_of_[split->pattern].insert(split->is_test);
    }
    tell("left out {}, as no word of the name is 'train' or 'test'", nameless);
  }

  /// "latest" is no test shard, but "mnisttest" is one beside "mnisttrain".
  void drop_chance_matches() {
    const bool has_training =
        std::ranges::any_of(candidates_, [](auto& one) { return one.starts_word && !one.is_test; });
    tell("left out {}, as 'train' or 'test' only lies inside a word there",
         drop([&](const Candidate& one) {
           return !one.starts_word && !is_in_both(one.kind) && (one.is_test || has_training);
         }));
  }

  /// As ScanObjectNN has them: the same objects again, in both splits.
  void drop_augmented_variants() {
    tell("left out {}, taking that for an augmented variant of the other shards",
         drop([&](const Candidate& one) {
           return is_in_both(one.kind) && std::ranges::any_of(splits_of_, [&](const auto& plain) {
                    return is_in_both(plain.first) && one.kind.starts_with(plain.first) &&
                           names_augmentation(one.kind.substr(plain.first.size()));
                  });
         }));
  }

  NamedShards finish(bool tells_of_joins) && {
    for (const bool is_test : {false, true}) {
      std::set<std::string> kinds;
      std::vector<fs::path> examples;
      for (const Candidate& one : candidates_) {
        if (one.is_test != is_test) continue;
        (is_test ? sorted_.test : sorted_.train).push_back(one.path);
        if (kinds.insert(one.kind).second) examples.push_back(one.path);
      }
      if (tells_of_joins && examples.size() > 1)
        tell("joined {} into one split, although they are named differently", examples);
    }
    return std::move(sorted_);
  }

 private:
  [[nodiscard]] bool is_in_both(const std::string& kind) const {
    return splits_of_.at(kind).size() == 2;
  }

  template <class Test>
  std::vector<fs::path> drop(const Test& is_unwanted) {
    std::vector<fs::path> dropped;
    std::vector<Candidate> kept;
    for (const Candidate& one : candidates_)
      is_unwanted(one) ? dropped.push_back(one.path) : kept.push_back(one);
    candidates_ = std::move(kept);
    return dropped;
  }

  void tell(const char* guess, const std::vector<fs::path>& files) {
    constexpr std::size_t kMostNamed = 4;
    if (files.empty()) return;
    std::string names;
    for (std::size_t i = 0; i < std::min(files.size(), kMostNamed); ++i)
      names += (i > 0 ? ", " : "") + files[i].filename().string();
    if (files.size() > kMostNamed) names += fmt::format(" and {} more", files.size() - kMostNamed);
    sorted_.guesses.push_back(fmt::format(fmt::runtime(guess), names) + ". " + kRemedy);
  }

  std::vector<Candidate> candidates_;
  std::map<std::string, std::set<bool>> splits_of_;  ///< By kind.
  NamedShards sorted_;
};

}  // namespace

NamedShards split_shards_by_name(const std::vector<fs::path>& files, Variants variants) {
  Sorter sorter(files);
  if (variants == Variants::take_plain) {
    sorter.drop_chance_matches();
    sorter.drop_augmented_variants();
  }
  return std::move(sorter).finish(variants == Variants::take_plain);
}

}  // namespace overspill::io
