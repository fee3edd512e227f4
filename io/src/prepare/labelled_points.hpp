#pragma once

#include "geometry/geometry.hpp"
#include "prepare/pipeline.hpp"

namespace overspill::io {

/// The file of a cloud's labels, beside it or in ShapeNet's `points_label`, if there is one. That
/// may be a cloud too, as ScanNet's X.labels.ply is beside X.ply.
std::optional<std::filesystem::path> find_label_file(const std::filesystem::path& cloud);

/// Whether it is an X.labels.ply, which is coloured by label.
bool is_label_cloud(const std::filesystem::path& file);

/// Passes the reader's warnings on. With `labelled`, the result has a label for each point, which
/// may be kNoLabel.
Geometry read_points(const std::filesystem::path& path, const Preparation& options, bool labelled,
                     Reading& reading);

/// Makes the points that have kNoLabel not finite, so that none is sampled and the others keep
/// their places in the file.
void leave_out_unlabelled(Geometry& geometry, const std::filesystem::path& path, Reading& reading);

inline constexpr const char* kGeometryFiles =
    "PLY, OFF, OBJ, PCD, LAS, LAZ, XYZ, PTS, TXT, CSV or NPY files";

}  // namespace overspill::io
