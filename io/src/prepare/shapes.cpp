#include <algorithm>
#include <cmath>

#include "prepare/kinds.hpp"
#include "prepare/labelled_points.hpp"
#include "prepare/layout.hpp"
#include "prepare/point_sampling.hpp"
#include "prepare/set_writer.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

/// Stored points times `scale`, plus `origin`, are the file's.
struct UnitCloud {
  std::vector<float> values;
  Point origin{};
  double scale = 0;
};

UnitCloud to_unit_sphere(const std::vector<Point>& points) {
  UnitCloud cloud{.origin = points[0]};
  // Offsets from one point are summed, since a mean of equal map coordinates would round off them.
  for (std::size_t axis = 0; axis < 3; ++axis) {
    double sum = 0;
    for (const Point& point : points) sum += point[axis] - points[0][axis];
    cloud.origin[axis] += sum / static_cast<double>(points.size());
  }
  for (const Point& point : points) {
    double square = 0;
    for (std::size_t axis = 0; axis < 3; ++axis)
      square += (point[axis] - cloud.origin[axis]) * (point[axis] - cloud.origin[axis]);
    cloud.scale = std::max(cloud.scale, square);
  }
  cloud.scale = std::sqrt(cloud.scale);
  if (cloud.scale == 0) throw std::invalid_argument("its points all lie in one place");
  if (!std::isfinite(cloud.scale) || !is_finite(cloud.origin))
    throw std::invalid_argument("its coordinates are too large to square");
  cloud.values.resize(3 * points.size());
  const double inverse = 1 / cloud.scale;
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (std::size_t axis = 0; axis < 3; ++axis)
      cloud.values[3 * i + axis] =
          static_cast<float>((points[i][axis] - cloud.origin[axis]) * inverse);
  }
  return cloud;
}

/// Other formats of shapes count too, so that they are listed as skipped and not passed over.
bool may_be_shape(const fs::path& path) {
  return is_geometry_file(path) || name_ends_in(path, {".stl", ".glb", ".gltf", ".fbx", ".3ds",
                                                       ".dae", ".e57", ".vtk", ".step", ".npz"});
}

/// ShapeNet's .seg files number the parts of each category afresh. Its categories are eight digits.
std::string part_group(const Source& source, const Preparation& options) {
  const std::string& name = source.category;
  return !options.label_column && name.size() == 8 &&
                 name.find_first_not_of("0123456789") == std::string::npos
             ? name
             : "";
}

}  // namespace

PreparedData prepare_shapes(const Preparation& options) {
  const std::int64_t count = options.points.value_or(2048);
  bool has_label_files = false;
  std::vector<std::string> files = find_raw_files(options.source, [&](const fs::path& file) {
    has_label_files = has_label_files || lower_case_name(file).ends_with(".seg") ||
                      file.native().ends_with(".labels");
    return may_be_shape(file);
  });
  keep_included(files, options);
  drop_label_clouds(files);
  std::vector<Source> sources = group_sources(options.source, std::exchange(files, {}));
  if (sources.empty()) refuse(options.source, std::string("expected folders of ") + kGeometryFiles);
  if (options.unlabelled) mark_unlabelled(sources);
  const bool has_categories = !categories_of(sources).empty();
  const bool by_point =
      !options.unlabelled && (options.label_column || !has_categories || has_label_files);
  PreparedData outcome;
  ClassTable table(options.classes_file);
  apply_split_lists(options.source, sources);
  if (!by_point) {
    if (!options.unlabelled) require_categories(sources, options, outcome, "");
    table.declare(categories_of(sources));
  }
  std::erase_if(sources, [](const Source& source) {
    return source.path.ends_with("synsetoffset2category.txt");
  });
  mark_other_formats(sources, options);
  warn_of_copies(sources, options, outcome);
  settle_splits(sources, options, outcome);

  SetWriter writer(options, "ply_data_");
  run_pipeline(sources, options, outcome, [&](const Source& source, Reading& reading) {
    Geometry geometry = read_points(source.path, options, by_point, reading);
    if (by_point) leave_out_unlabelled(geometry, source.path, reading);
    Random random = source.random(options.seed);
    const SampledPoints sampled = sample_points(geometry, count, options.farthest_points, random);
    std::vector<std::int64_t> point_labels;
    for (std::size_t i = 0; by_point && i < sampled.sources.size(); ++i)
      point_labels.push_back(geometry.labels[sampled.sources[i]]);
    reading.write = [&, cloud = to_unit_sphere(sampled.points), labels = std::move(point_labels)] {
      std::vector<std::int32_t> codes;
      if (!by_point) codes.push_back(table.code(source.category));
      const std::string group = part_group(source, options);
      for (const std::int64_t label : labels) codes.push_back(table.code(label, group));
      writer.add(source.is_test.value(), source.name,
                 {{"data", Row::Type::float32, {count, 3}, cloud.values.data()},
                  {"origin", Row::Type::float64, {3}, cloud.origin.data()},
                  {"scale", Row::Type::float64, {}, &cloud.scale}},
                 codes);
    };
  });
  if (!has_categories && writer.size(false) == 0 && !outcome.skipped.empty()) {
    outcome.skipped[0].reason += ". For a label a shape, make a folder for each class";
  }
  writer.finish(table, {by_point ? count : 1}, {}, outcome);
  return outcome;
}

}  // namespace overspill::io
