#pragma once

#include <map>

#include "io/prepare.hpp"

namespace overspill::io {

/// The code of a pixel that has no class.
inline constexpr std::int32_t kVoidCode = -1;

/// Gives labels provisional codes as they turn up, and their final numbers once all are known.
class ClassTable {
 public:
  /// `classes_file`, if it is not empty, fixes the names and their order.
  explicit ClassTable(const std::filesystem::path& classes_file);

  /// Makes these the first classes, or checks them against the file.
  void declare(const std::vector<std::string>& names);
  [[nodiscard]] bool has(const std::string& name) const;
  /// The class that is spelt so in any case, or else `name`.
  [[nodiscard]] std::string spelling_of(const std::string& name) const;
  [[nodiscard]] bool is_fixed() const { return !file_.empty(); }

  /// The class must have been declared, or be in the file.
  std::int32_t code(const std::string& name);
  /// A numeric label. Those of different `groups` are different classes.
  std::int32_t code(std::int64_t label, const std::string& group = {});

  struct Final {
    std::vector<std::string> names;
    std::vector<std::int32_t> by_code;
  };
  /// Numeric labels from 0 keep their values, if they are under 256. Others are numbered in order.
  [[nodiscard]] Final finish() const;

 private:
  using Key = std::pair<std::string, std::optional<std::int64_t>>;

  std::int32_t code(const Key& key);

  std::filesystem::path file_;
  std::vector<std::string> names_;
  std::map<std::string, std::int32_t> places_;
  std::map<Key, std::int32_t> codes_;
};

}  // namespace overspill::io
