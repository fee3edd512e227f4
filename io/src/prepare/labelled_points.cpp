#include "prepare/labelled_points.hpp"

#include <fmt/format.h>

#include "files.hpp"

namespace overspill::io {

namespace fs = std::filesystem;

std::optional<fs::path> find_label_file(const fs::path& cloud) {
  for (const fs::path& folder :
       {cloud.parent_path(), cloud.parent_path().parent_path() / "points_label"}) {
    for (const char* extension : {".seg", ".SEG", ".labels"}) {
      const fs::path path = folder / cloud.filename().replace_extension(extension);
      std::error_code unreachable;
      if (fs::exists(path, unreachable)) return path;
    }
  }
  return std::nullopt;
}

Geometry read_points(const fs::path& path, const PrepareOptions& options, bool labelled,
                     Reading& reading) {
  Geometry geometry = read_geometry(path, {labelled ? options.label_column : std::nullopt});
  for (const std::string& warning : geometry.warnings)
    reading.warnings.push_back(path.string() + ": " + warning);
  if (!labelled) return geometry;
  if (const auto labels = options.label_column ? std::nullopt : find_label_file(path)) {
    geometry.labels = read_point_labels(*labels);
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

}  // namespace overspill::io
