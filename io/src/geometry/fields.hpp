// From the fields of a record, in any format, to a point with its colour and label.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "parsers.hpp"

namespace overspill::io::geometry {

constexpr int kAbsent = -1;

/// How a binary number is stored.
struct Scalar {
  char kind = 'f';  ///< As NumPy has it: 'i' is signed, 'u' unsigned and 'f' floating.
  std::size_t bytes = 4;
  bool big_endian = false;

  [[nodiscard]] bool is_known() const;
  /// It must be known.
  [[nodiscard]] double load(const char* at) const;
};

/// From IEEE's 16 bits.
float from_half(std::uint16_t bits);

template <class Value>
Value load_as(const char* at, bool big_endian = false) {
  std::array<char, sizeof(Value)> bytes{};
  std::memcpy(bytes.data(), at, bytes.size());
  if (big_endian != (std::endian::native == std::endian::big)) {
    std::reverse(bytes.begin(), bytes.end());
  }
  return std::bit_cast<Value>(bytes);
}

/// A column of binary data: point i has its value at `offset + i * stride`.
struct Field {
  std::string name;
  Scalar type;
  std::size_t offset = 0;
  std::size_t stride = 0;
};

/// What is known of the colours' range. All of a file's values settle the rest.
enum class ColourRange : std::uint8_t {
  whole,    ///< To 255, or to 65535.
  any,      ///< One of those, or to 1.
  guessed,  ///< To 255, or else they are not colours.
};

/// Which field holds what.
struct Roles {
  std::array<int, 3> position{kAbsent, kAbsent, kAbsent};
  std::array<int, 3> colour{kAbsent, kAbsent, kAbsent};  ///< All or none.
  int label = kAbsent;
  ColourRange range = ColourRange::any;
  bool label_was_asked_for = false;

  [[nodiscard]] bool has_position() const {
    return std::find(position.begin(), position.end(), kAbsent) == position.end();
  }
  /// The fields that have a role.
  [[nodiscard]] std::vector<int> used() const;
};

/// Matches names whatever their case, punctuation and units, so `X [m]` is x.
Roles roles_by_name(const std::vector<std::string>& names);

/// Applies `label_column`. A field with no name has an empty one.
void choose_label(Roles& roles, const std::vector<std::string>& names,
                  const GeometryOptions& options);

/// Both of the above, for a header that must name x, y and z.
Roles roles_of(const std::vector<Field>& fields, const GeometryOptions& options);

/// Takes the options' colours, or looks for them after the position, in some rows of a table that
/// names no columns. Returns what is in doubt, or nothing.
std::string choose_colours(Roles& roles, const std::vector<std::vector<double>>& rows,
                           bool intensity_comes_first, const GeometryOptions& options);

/// Whether a value is a label, or says that there is none.
bool is_label(double value);
std::int64_t as_label(double value);

/// Gathers points, and at the end settles their colours' range.
class CloudBuilder {
 public:
  CloudBuilder(const Roles& roles, std::size_t expected_points);

  /// Only the fields that have a role are read.
  void add(const double* fields) {
    const auto [x, y, z] = roles_.position;
    cloud_.points.push_back({fields[x], fields[y], fields[z]});
    if (const auto [red, green, blue] = roles_.colour; red != kAbsent) {
      colours_.push_back({static_cast<float>(fields[red]), static_cast<float>(fields[green]),
                          static_cast<float>(fields[blue])});
    }
    if (roles_.label != kAbsent) add_label(fields[roles_.label]);
  }

  /// Moves the points, colours and labels into `geometry`, and adds to its warnings.
  void finish(Geometry& geometry);

 private:
  void add_label(double label);

  Roles roles_;
  Geometry cloud_;
  std::vector<std::array<float, 3>> colours_;
};

/// Gives `cloud` its points. The caller has checked that `data` holds them.
Geometry read_binary(Geometry cloud, const Roles& roles, const char* data, std::size_t count,
                     const std::vector<Field>& fields);

/// Gives `geometry` these colours as bytes, unless they were guessed and prove to be no colours.
void set_colours(Geometry& geometry, std::span<const std::array<float, 3>> colours,
                 ColourRange range);

}  // namespace overspill::io::geometry
