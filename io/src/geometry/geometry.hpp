// Point clouds and meshes, from the formats that docs/formats.md lists.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace overspill::io {

/// The label of a point that has NaN in its place.
inline constexpr std::int64_t kNoLabel = INT64_MIN;

struct Geometry {
  std::string format;  ///< Such as "PLY, binary little-endian".
  /// As stored, so some may not be finite. Doubles, since map coordinates need them.
  std::vector<std::array<double, 3>> points;
  std::vector<std::array<std::uint8_t, 3>> colours;     ///< One a point, or none.
  std::vector<std::int64_t> labels;                     ///< One a point, or none.
  std::vector<std::array<std::uint32_t, 3>> triangles;  ///< Valid indices. Polygons become fans.
  std::int64_t faces = 0;                               ///< As stored.
  /// What was dropped, such as "dropped line 12: it has 5 fields, not 6". At most a few, then a
  /// count.
  std::vector<std::string> warnings;
  std::string colour_doubt;  ///< Which columns gave the colours, if others could have.
};

struct GeometryOptions {
  /// Where labels are. In a table it is a column, counted from 0, or from the end if it is
  /// negative; or any field's name. Without it, only a field that is named as labels usually are
  /// gives them.
  std::optional<std::string> label_column;
  /// The first of three columns of colours, from 0, in a table that names no columns.
  std::optional<int> colour_column;
};

/// Whether its extension, in either case, is one that `read_geometry` takes.
bool is_geometry_file(const std::filesystem::path& path);

/// Other .bin files may hold anything, so it must lie in a folder `velodyne`.
bool is_kitti_scan(const std::filesystem::path& path);

/// Throws std::invalid_argument, with "path: cause". Safe to call from many threads.
Geometry read_geometry(const std::filesystem::path& path, const GeometryOptions& options = {});

/// A file of one whole number or NaN a line, such as ShapeNet's .seg, or SemanticKITTI's .label.
std::vector<std::int64_t> read_point_labels(const std::filesystem::path& path);

}  // namespace overspill::io
