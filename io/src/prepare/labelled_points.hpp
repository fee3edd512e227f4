#pragma once

#include "geometry/geometry.hpp"
#include "prepare/pipeline.hpp"

namespace overspill::io {

/// The file of a cloud's labels, beside it or in ShapeNet's `points_label`, if there is one.
std::optional<std::filesystem::path> find_label_file(const std::filesystem::path& cloud);

/// Passes the reader's warnings on. With `labelled`, the result has a label for each point.
Geometry read_points(const std::filesystem::path& path, const PrepareOptions& options,
                     bool labelled, Reading& reading);

inline constexpr const char* kGeometryFiles =
    "PLY, OFF, OBJ, PCD, LAS, XYZ, PTS, TXT, CSV or NPY files";

}  // namespace overspill::io
