#include "prepare/labelled_points.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "files.hpp"
#include "prepare/point_sampling.hpp"

namespace overspill::io {

namespace fs = std::filesystem;

namespace {

/// The labels of a second cloud, which must have the same points.
std::vector<std::int64_t> read_label_cloud(const fs::path& path, const Geometry& cloud,
                                           const Preparation& options) {
  Geometry twin = read_geometry(path, {options.label_column});
  for (std::size_t i = 0; twin.points.size() == cloud.points.size() && i < twin.points.size();
       ++i) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double place = cloud.points[i][axis];
      if (std::abs(twin.points[i][axis] - place) > 1e-3 + 1e-5 * std::abs(place))
        refuse(path,
               fmt::format("its point {} is not where the cloud that it labels has it", i + 1));
    }
  }
  return std::move(twin.labels);
}

}  // namespace

bool is_label_cloud(const fs::path& file) { return file.native().ends_with(".labels.ply"); }

std::optional<fs::path> find_label_file(const fs::path& cloud) {
  if (is_kitti_scan(cloud)) {
    const fs::path path = fs::absolute(cloud).parent_path().parent_path() / "labels" /
                          cloud.filename().replace_extension(".label");
    return fs::exists(path) ? std::optional(path) : std::nullopt;
  }
  for (const fs::path& folder :
       {cloud.parent_path(), cloud.parent_path().parent_path() / "points_label"}) {
    for (const char* extension : {".seg", ".SEG", ".labels", ".labels.ply"}) {
      const fs::path path = folder / cloud.filename().replace_extension(extension);
      std::error_code unreachable;
      if (fs::exists(path, unreachable)) return path;
    }
  }
  return std::nullopt;
}

Geometry read_points(const fs::path& path, const Preparation& options, bool labelled,
                     Reading& reading) {
  std::optional<fs::path> labels = labelled ? find_label_file(path) : std::nullopt;
  if (labels && options.label_column && !is_label_cloud(*labels)) labels.reset();
  Geometry geometry = read_geometry(
      path, {labelled && !labels ? options.label_column : std::nullopt, options.colour_column});
  for (const std::string& warning : geometry.warnings)
    reading.warnings.push_back(path.string() + ": " + warning);
  if (!labelled) return geometry;
  if (labels) {
    geometry.labels = is_label_cloud(*labels) ? read_label_cloud(*labels, geometry, options)
                                              : read_point_labels(*labels);
    if (geometry.labels.size() != geometry.points.size()) {
      refuse(path, fmt::format("it has {} points, but {} has {} labels", geometry.points.size(),
                               labels->filename().string(), geometry.labels.size()));
    }
  }
  if (geometry.labels.empty())
    refuse(
        path,
        "its points have no labels; give --label-column, a .seg file beside it, or --unlabelled");
  return geometry;
}

void leave_out_unlabelled(Geometry& geometry, const fs::path& path, Reading& reading) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < geometry.labels.size(); ++i) {
    if (geometry.labels[i] != kNoLabel || !is_finite(geometry.points[i])) continue;
    geometry.points[i][0] = NAN;
    ++count;
  }
  if (count == 0) return;
  if (std::ranges::none_of(geometry.points, is_finite))
    refuse(path, "every one of its labels is NaN");
  reading.warnings.push_back(fmt::format(
      "{}: {} of its points have NaN for a label, and are left out", path.string(), count));
}

}  // namespace overspill::io
