#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <set>

#include "prepare/blocks.hpp"
#include "prepare/kinds.hpp"
#include "prepare/labelled_points.hpp"
#include "prepare/set_writer.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kClutter = "clutter";

bool is_annotation(const fs::path& file) {
  return lower_case_name(file.parent_path()) == "annotations";
}

/// The N of the last folder or file that is named Area_N, or starts so.
std::optional<std::int64_t> area_of(const fs::path& path) {
  std::optional<std::int64_t> area;
  for (const fs::path& part : fs::absolute(path)) {
    const std::string name = lower_case_name(part);
    if (name.starts_with("area_") && name.find_first_of("0123456789") == 5)
      area = std::atoll(name.c_str() + 5);
  }
  return area;
}

/// Such as Area_1_office_2, as in the public room list.
std::string room_name(const Source& source) {
  const std::optional<std::int64_t> area = area_of(source.path);
  if (!area) return source.name;
  const std::string prefix = fmt::format("Area_{}_", *area);
  const std::string own = source.files.front() == source.path ? fs::path(source.path).stem()
                                                              : fs::path(source.name).filename();
  return own.starts_with(prefix) ? own : prefix + own;
}

/// S3DIS keeps a whole copy of each room beside its annotations, and a file of angles in each area.
std::vector<Source> find_scans(const Preparation& options) {
  const fs::path& root = options.source;
  std::vector<std::string> files = find_raw_files(root, is_geometry_file);
  keep_included(files, options);
  drop_label_clouds(files);
  if (std::ranges::any_of(files, is_annotation))
    std::erase_if(files, [](const fs::path& file) { return !is_annotation(file); });
  if (std::ranges::any_of(files, is_kitti_scan))  // Its sequences also have poses and calibrations.
    std::erase_if(files, [](const fs::path& file) { return !is_kitti_scan(file); });
  if (files.empty())
    refuse(root, std::string(
                     "expected S3DIS rooms, as Area_N/ROOM/Annotations/CLASS_I.txt, or labelled ") +
                     kGeometryFiles);
  std::vector<Source> scans = group_sources(root, files, [](const fs::path& file) {
    return is_annotation(file) ? file.parent_path().parent_path() : file;
  });
  for (Source& scan : scans) {
    scan.category.clear();
    // SemanticKITTI validates on sequence 08.
    if (is_kitti_scan(scan.path) && scan.name.find("08/velodyne/") != std::string::npos)
      scan.is_test = true;
  }
  return scans;
}

void split_by_area(std::vector<Source>& scans, const Preparation& options) {
  std::set<std::int64_t> areas;
  for (Source& scan : scans) {
    if (const auto area = area_of(scan.path)) areas.insert(*area);
    scan.is_test = area_of(scan.path) == options.test_area;
  }
  if (!areas.contains(options.test_area.value())) {
    refuse(options.source,
           fmt::format("no room lies in Area_{}; the areas are: {}", *options.test_area,
                       areas.empty() ? "none" : fmt::format("{}", fmt::join(areas, ", "))));
  }
  if (std::ranges::all_of(scans, [](const Source& scan) { return *scan.is_test; })) {
    refuse(options.source, fmt::format("every room lies in Area_{}, which leaves none to train on",
                                       *options.test_area));
  }
}

/// Whether each label has one colour, and some differ: a model would read the answer off its input.
bool is_coloured_by_label(const Geometry& scan) {
  std::map<std::int64_t, std::array<std::uint8_t, 3>> palette;
  for (std::size_t i = 0; i < std::min(scan.labels.size(), scan.colours.size()); ++i) {
    if (palette.try_emplace(scan.labels[i], scan.colours[i]).first->second != scan.colours[i])
      return false;
  }
  return std::ranges::any_of(
      palette, [&](const auto& entry) { return entry.second != palette.begin()->second; });
}

Geometry read_scan(const fs::path& file, const Preparation& options, bool labelled,
                   Reading& reading) {
  Geometry scan = read_points(file, options, labelled, reading);
  const auto warn = [&](const std::string& warning) {
    reading.warnings.push_back(file.string() + ": " + warning);
  };
  if (scan.colours.empty()) {
    if (!is_kitti_scan(file)) warn("no colours were found, so channels 3 to 5 are zeros");
  } else if (is_label_cloud(file) && (is_coloured_by_label(scan) || scan.labels.empty())) {
    scan.colours.clear();
    warn(
        "its colours show its labels, so channels 3 to 5 are zeros; put the scan's own .ply "
        "file beside it");
  } else if (is_coloured_by_label(scan)) {
    warn("each of its labels has one colour, so a model can read the labels off its input");
  } else if (!scan.colour_doubt.empty()) {
    warn(scan.colour_doubt);
  }
  if (labelled) leave_out_unlabelled(scan, file, reading);
  return scan;
}

/// A room's objects, end to end. Each point's label is its object's place in `classes`.
Geometry read_room(const Source& room, const Preparation& options,
                   std::vector<std::string>& classes, Reading& reading) {
  constexpr std::uintmax_t kLeastLineBytes = 24;  // In practice. Reserving too much costs nothing.
  std::uintmax_t expected = 0;
  for (const std::string& file : room.files) {
    std::error_code unreadable;
    const std::uintmax_t bytes = fs::file_size(file, unreadable);
    expected += unreadable ? 0 : bytes / kLeastLineBytes;
  }
  Geometry whole;
  whole.points.reserve(expected);
  whole.colours.reserve(expected);
  whole.labels.reserve(expected);
  for (const std::string& file : room.files) {
    reading.attempt(file, [&] {
      const Geometry object = read_scan(file, options, false, reading);
      whole.points.insert(whole.points.end(), object.points.begin(), object.points.end());
      whole.colours.insert(whole.colours.end(), object.colours.begin(), object.colours.end());
      whole.colours.resize(whole.points.size());
      whole.labels.resize(whole.points.size(), std::ssize(classes));
      const std::string stem = lower_case_name(fs::path(file).stem());
      const std::size_t number = stem.find_last_not_of("0123456789");
      classes.push_back(number != std::string::npos && stem[number] == '_' ? stem.substr(0, number)
                                                                           : stem);
    });
  }
  return whole;
}

class SceneWriter {
 public:
  SceneWriter(const Preparation& options, bool annotated)
      : table_(options.classes_file),
        writer_(options, "ply_data_"),
        count_(options.points.value_or(4096)) {
    writer_.list_rooms();
    if (options.unlabelled) {
      table_.declare({"unlabelled"});
    } else if (annotated && !table_.is_fixed()) {
      table_.declare({"ceiling", "floor", "wall", "beam", "column", "window", "door", "table",
                      "chair", "sofa", "bookcase", "board", kClutter});
    }
  }

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// `objects` are the classes of a room's objects. It is empty if the scan's labels are numbers.
  void add(const Source& source, const std::vector<std::string>& objects, const Blocks& blocks,
           const std::vector<std::vector<std::uint32_t>>& sampled) {
    std::vector<std::int32_t> object_codes;
    const std::string clutter = table_.spelling_of(kClutter);
    for (const std::string& object : objects) {
      const std::string name = table_.spelling_of(object);
      if (!table_.has(name)) {
        table_.declare({table_.has(clutter) ? clutter : name});
        ++strangers_[name];
      }
      object_codes.push_back(table_.code(table_.has(name) ? name : clutter));
    }
    const std::string name = room_name(source);
    for (const std::vector<std::uint32_t>& points : sampled) {
      std::vector<std::int32_t> codes(points.size());
      for (std::size_t i = 0; i < points.size(); ++i) {
        const std::int64_t label = blocks.scan().labels[points[i]];
        codes[i] = objects.empty() ? table_.code(label) : object_codes[label];
      }
      const std::vector<float> values = blocks.channels(points);
      std::vector<Row> rows{{"data", Row::Type::float32, {count_, kBlockChannels}, values.data()},
                            {"origin", Row::Type::float64, {3}, blocks.origin().data()}};
      if (source.is_test.value())
        rows.push_back({"source_point", Row::Type::int32, {count_}, points.data()});
      writer_.add(*source.is_test, name, rows, codes);
    }
  }

  void finish(PreparedData& outcome) {
    for (const auto& [name, count] : strangers_) {
      outcome.warnings.push_back(fmt::format("'{}' is not a class, so its {} object{} as clutter",
                                             name, count, count > 1 ? "s count" : " counts"));
    }
    writer_.finish(table_, {count_}, {}, outcome);
  }

 private:
  ClassTable table_;
  SetWriter writer_;
  std::int64_t count_;
  std::map<std::string, int> strangers_;
};

}  // namespace

PreparedData prepare_scenes(const Preparation& options) {
  std::vector<Source> scans = find_scans(options);
  const bool annotated = is_annotation(scans.front().files.front());
  PreparedData outcome;
  if (annotated && options.label_column)
    outcome.warnings.emplace_back(
        "a room's labels are its files' names, so the label column is ignored");
  if (!annotated) {
    mark_other_formats(scans, options);
    warn_of_copies(scans, options, outcome);
  }
  if (options.test_area) split_by_area(scans, options);
  if (options.unlabelled) mark_unlabelled(scans);
  settle_splits(scans, options, outcome);

  SceneWriter writer(options, annotated);
  run_pipeline(scans, options, outcome, [&](const Source& source, Reading& reading) {
    std::vector<std::string> objects;
    Geometry scan = annotated ? read_room(source, options, objects, reading)
                              : read_scan(source.path, options, !options.unlabelled, reading);
    if (options.unlabelled) {
      objects = {source.category};
      scan.labels.assign(scan.points.size(), 0);
    }
    const auto blocks = std::make_shared<const Blocks>(
        std::move(scan), options.block_size,
        source.is_test.value() ? std::nullopt
                               : std::optional(options.stride.value_or(options.block_size / 2)));
    Random random = source.random(options.seed);
    reading.write = [&, objects, blocks, sampled = blocks->sample(writer.count(), random)] {
      writer.add(source, objects, *blocks, sampled);
    };
  });
  writer.finish(outcome);
  return outcome;
}

}  // namespace overspill::io
