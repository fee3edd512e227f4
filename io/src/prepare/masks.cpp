#include "prepare/masks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>
#include <set>

#include "files.hpp"
#include "io/text.hpp"
#include "prepare/kinds.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

std::string bare_stem(const fs::path& file) {
  const fs::path name = lower_case_name(file);
  return name.extension() == ".gz" ? name.stem().stem() : name.stem();
}

/// Without the words that tell an image from its mask, as in a_img and a_mask, or image1 and mask1.
std::string shared_stem(const fs::path& file) {
  static const std::string words =
      "(masks?|labels?|gt|seg|segmentation|ann|annotation|trimap|manual1?|gtfine_labelids|"
      "groundtruth|image|imaging|img|im|sat|rgb|volume|training|test|leftimg8bit)";
  static const std::regex affixes("^" + words + "([-_. ]+|(?=[0-9])|$)|([-_. ]+(" + words +
                                  "|l|m|0000))+$");
  const std::string stem = std::regex_replace(bare_stem(file), affixes, "");
  return stem.empty() ? file.parent_path().filename().string() : stem;  // A folder for each case.
}

/// How well a mask suits an image with its shared stem: by their whole stems, and then by folders.
int likeness(const fs::path& image, const fs::path& mask) {
  int score = bare_stem(mask) == bare_stem(image) ? 1000 : 0;
  for (const fs::path& folder : image.parent_path())
    score += std::count(mask.begin(), mask.end(), folder) > 0 ? 1 : 0;
  return score;
}

bool is_grey(Mark mark) { return (mark & 0xFFFFFFU) == (mark & 0xFFU) * 0x010101U; }

}  // namespace

std::vector<Source> pair_with_masks(std::vector<std::string> files, const fs::path& masks,
                                    const FileTest& wanted, const Preparation& options,
                                    PreparedData& outcome) {
  std::multimap<std::string, std::string> by_stem;
  if (!masks.empty()) {
    const auto inside = [](const fs::path& file, const fs::path& folder) {
      return *fs::weakly_canonical(file.parent_path() / ".")
                  .lexically_relative(fs::weakly_canonical(folder))
                  .begin() != "..";
    };
    const bool are_mixed = inside(options.source / "*", masks);
    const auto is_mask = [&](const fs::path& file) {
      return inside(file, masks) &&
             (!are_mixed || names_masks(fs::relative(file.parent_path(), masks) / bare_stem(file)));
    };
    for (const std::string& mask : find_raw_files(masks, wanted)) {
      if (is_mask(mask)) by_stem.emplace(shared_stem(mask), mask);
    }
    if (by_stem.empty()) refuse(masks, "it holds no masks");
    std::erase_if(files, is_mask);
  }
  keep_included(files, options);
  std::vector<Source> sources = group_sources(options.source, files);
  std::map<std::string, std::multiset<int>> claims;  // By mask, how well each image suits it.
  std::set<fs::path> folders;  // A mask in another sample's folder is that sample's.
  for (const Source& source : sources) {
    for (const fs::path& folder : fs::path(source.name).parent_path()) folders.insert(folder);
  }
  for (Source& source : sources) {
    const fs::path own = source.path;
    const auto is_others = [&](const fs::path& folder) {
      return folders.contains(folder) && std::count(own.begin(), own.end(), folder) == 0;
    };
    source.category.clear();
    int best = 0;
    for (auto [one, end] = by_stem.equal_range(shared_stem(source.path)); one != end; ++one) {
      if (std::ranges::any_of(fs::path(one->second).lexically_relative(masks), is_others)) continue;
      const int score = likeness(source.path, one->second);
      if (score > best) source.files.clear();
      if (score >= best) source.files.push_back(one->second);
      best = std::max(best, score);
    }
    for (const std::string& mask : source.files) claims[mask].insert(best);
  }
  std::erase_if(sources, [&](const Source& source) {
    if (masks.empty()) return false;
    std::string problem = "it has no mask in " + masks.string();
    if (source.files.size() > 1)
      problem = fmt::format("both {} and {} could be its mask", source.files[0], source.files[1]);
    if (source.files.size() == 1) {
      const std::multiset<int>& rivals = claims[source.files[0]];
      if (std::next(rivals.lower_bound(likeness(source.path, source.files[0]))) == rivals.end())
        return false;
      problem =
          fmt::format("it has no mask of its own: {} suits another file as well", source.files[0]);
    }
    if (options.strict) refuse(source.path, problem);
    outcome.skipped.push_back({source.path, problem});
    return true;
  });
  std::erase_if(by_stem, [&](const auto& mask) { return claims.contains(mask.second); });
  if (!by_stem.empty())
    outcome.warnings.push_back(fmt::format("{} masks, such as {}, belong to no sample",
                                           by_stem.size(), by_stem.begin()->second));
  if (options.unlabelled) mark_unlabelled(sources);
  settle_splits(sources, options, outcome);
  return sources;
}

std::vector<Mark> distinct_marks(const std::vector<Mark>& marks, const std::string& mask) {
  std::set<Mark> distinct;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    if (i > 0 && marks[i] == marks[i - 1]) continue;
    if (distinct.insert(marks[i]); distinct.size() > (marks[i] >> 24U > 0 ? 4096 : 256))
      throw std::invalid_argument("its mask " + mask +
                                  " has too many values to be labels; was it smoothed?");
  }
  return {distinct.begin(), distinct.end()};
}

MaskClasses::MaskClasses(const Preparation& options, std::map<std::int64_t, std::string> names)
    : names_file_(options.classes_file), names_(std::move(names)) {
  if (names_file_.empty()) return;
  names_.clear();
  // A name, with a colour before or after it, as in CamVid's two lists.
  const std::regex coloured(
      R"re((?:"?(.*?)"?[,;\s]+)??"?(\d{1,3})"?[,;\s]+"?(\d{1,3})"?[,;\s]+"?(\d{1,3})"?(?:[,;\s]+"?(.*?))?["\s,;]*)re");
  std::vector<std::string> plain;
  for (const Line& line : read_entries(names_file_)) {
    std::smatch parts;
    if (line.text.size() > 500 || !std::regex_match(line.text, parts, coloured)) {
      if (names_colours_)
        refuse(names_file_, fmt::format("line {} is not a name with a colour", line.number));
      plain.push_back(line.text);
      continue;
    }
    names_colours_ = true;
    const bool name_leads =
        parts[5].length() == 0 || parts.str(1).find_first_not_of("0123456789") != std::string::npos;
    names_[std::stoi(parts[2]) << 16 | std::stoi(parts[3]) << 8 | std::stoi(parts[4])] =
        order_.emplace_back(parts[name_leads ? 1 : 5]);
  }
  if (!names_colours_) order_ = plain;
}

void MaskClasses::note(const std::vector<Mark>& marks, const std::string& mask) {
  for (const Mark mark : marks) first_masks_.try_emplace(mark, mask);
  if (first_masks_.size() > 8192)
    refuse(mask, "with it the masks have too many values to be labels");
}

void MaskClasses::settle(ClassTable& table, PreparedData& outcome) {
  // Indices count unless palettes disagree on them, or other masks have plain colours.
  bool by_colour = names_colours_;
  std::map<Mark, Mark> palette;
  for (const auto& [mark, mask] : first_masks_)
    by_colour =
        by_colour || (mark >> 24U == 0 ? !is_grey(mark)
                                       : palette.emplace(mark >> 24U, mark).first->second != mark);
  const auto value_of = [&](Mark mark) {
    return static_cast<std::int64_t>(by_colour         ? mark & 0xFFFFFFU
                                     : mark >> 24U > 0 ? (mark >> 24U) - 1
                                                       : mark & 0xFFU);
  };
  const auto text_of = [&](std::int64_t value) {
    return by_colour ? fmt::format("#{:06x}", value) : std::to_string(value);
  };
  std::set<std::int64_t> values;
  for (const auto& entry : first_masks_) values.insert(value_of(entry.first));
  // Beside small numbers, 255 marks what nobody labelled. Beside 0 alone or 128, it is a class.
  const std::int64_t small = std::max(32 + 2 * std::ssize(values), std::ssize(order_));
  const std::int64_t top =
      values.size() > 1 ? *std::next(values.rbegin(), *values.rbegin() == 255 ? 1 : 0) : 1;
  const bool are_numbers = !by_colour && top > 0 && top < small;
  const bool has_void = are_numbers && values.size() > 1 && !names_.contains(255) &&
                        order_.size() <= 255 && values.erase(255) > 0;
  if (has_void)
    outcome.warnings.emplace_back("255 in the masks is taken for no class, so training ignores it");
  if (names_.empty() && !values.empty()) {
    // Small numbers are labels already, and other values count in order. Colours have no order.
    const bool counts_from_one = *values.begin() == 1 && values.size() == order_.size();
    const bool keeps = are_numbers && (order_.empty() ? *values.begin() == 0 : !counts_from_one);
    std::vector<std::int64_t> known(values.begin(), values.end());
    if (keeps) known.resize(order_.empty() ? *values.rbegin() + 1 : order_.size());
    for (std::size_t i = 0; i < known.size(); ++i) {
      const std::int64_t value = keeps ? static_cast<std::int64_t>(i) : known[i];
      if (order_.empty() || (!are_numbers && std::ranges::count(order_, text_of(value)) > 0)) {
        names_[value] = text_of(value);
      } else if (!by_colour && i < order_.size()) {
        names_[value] = order_[i];
      }
    }
    if (!keeps && !order_.empty())
      outcome.warnings.push_back(fmt::format("the masks' values are named {}", names_));
    if (!are_numbers &&
        std::ranges::any_of(values, [&](auto one) { return values.contains(one + 1); }))
      outcome.warnings.emplace_back("the masks have values close together; were they smoothed?");
  }
  table.declare(order_);
  for (const auto& entry : names_) table.declare({entry.second});
  for (const auto& [mark, mask] : first_masks_) {
    const auto name = names_.find(value_of(mark));
    if (name == names_.end() && !(has_void && value_of(mark) == 255))
      refuse(mask, fmt::format("it has the label {}, which {} lacks{}", text_of(value_of(mark)),
                               names_file_.empty() ? "dataset.json" : names_file_.string(),
                               by_colour ? "; name a colour as in '128 0 0 car'" : ""));
    codes_[mark] = name != names_.end() ? table.code(name->second) : kVoidCode;
  }
}

}  // namespace overspill::io
