// Labels for each pixel or voxel: finding each sample's mask, and what the masks' values mean.
#pragma once

#include <map>

#include "prepare/class_table.hpp"
#include "prepare/pipeline.hpp"

namespace overspill::io {

/// The samples among the source's `files`, with their splits. With `masks`, each has its own as its
/// one entry of `files`, and those without are listed as skipped.
std::vector<Source> pair_with_masks(std::vector<std::string> files,
                                    const std::filesystem::path& masks, const FileTest& wanted,
                                    const Preparation& options, PreparedData& outcome);

/// A pixel of a mask: a colour, and above it 1 + its number, if it is a palette's index or a deep
/// grey.
using Mark = std::uint64_t;
inline Mark mark_of(std::uint64_t number, std::uint32_t colour = 0) {
  return (number + 1) << 24U | colour;
}

/// Hears of every mask, and then settles which class each mark is.
class MaskClasses {
 public:
  /// `names` are by value, as the Decathlon lists them. The options' classes file goes before them.
  explicit MaskClasses(const Preparation& options, std::map<std::int64_t, std::string> names = {});

  /// `marks` are a mask's distinct ones.
  void note(const std::vector<Mark>& marks, const std::string& mask);
  /// Refuses a value that the given classes lack, naming a mask that has it.
  void settle(ClassTable& table, PreparedData& outcome);
  [[nodiscard]] std::int32_t code(Mark mark) const { return codes_.at(mark); }

 private:
  std::filesystem::path names_file_;
  std::map<std::int64_t, std::string> names_;
  std::vector<std::string> order_;  ///< The classes file's names.
  bool names_colours_ = false;
  std::map<Mark, std::string> first_masks_;
  std::map<Mark, std::int32_t> codes_;
};

/// Refuses more than labels could be.
std::vector<Mark> distinct_marks(const std::vector<Mark>& marks, const std::string& mask);

}  // namespace overspill::io
