#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "files.hpp"
#include "images/volume.hpp"
#include "inspect/preview.hpp"
#include "io/exact_json.hpp"
#include "io/safetensors.hpp"
#include "io/text.hpp"
#include "listing.hpp"
#include "overspill/prepare.hpp"
#include "prepare/images.hpp"
#include "prepare/labelled_points.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

/// What was found, and how to draw it, if it can be drawn.
struct Finding {
  Json facts;
  std::vector<std::string> problems;
  std::function<Image()> draw;
};

Finding inspect_geometry(const fs::path& path, const InspectOptions& options) {
  Reading reading;
  const auto geometry = std::make_shared<Geometry>(
      read_points(path, {{.label_column = options.label_column}},
                  options.label_column || find_label_file(path), reading));
  const auto box = bounds_of(geometry->points);
  const std::size_t finite = std::ranges::count_if(geometry->points, is_finite);
  Finding finding{{{"kind", geometry->faces > 0 ? "mesh" : "cloud"},
                   {"format", geometry->format},
                   {"points", geometry->points.size()},
                   {"finite_points", finite},
                   {"faces", geometry->faces},
                   {"min", box ? Json(box->first) : Json()},
                   {"max", box ? Json(box->second) : Json()},
                   {"colours", !geometry->colours.empty()}},
                  geometry->warnings,
                  [geometry] { return draw_geometry(*geometry, 800); }};
  if (!geometry->labels.empty() && !geometry->colour_doubt.empty())
    finding.problems.push_back(geometry->colour_doubt);
  constexpr std::size_t kMostLabels = 1000;
  std::map<std::int64_t, std::int64_t> counts;
  for (const std::int64_t label : geometry->labels) ++counts[label];
  counts.erase(kNoLabel);
  if (counts.size() > kMostLabels)
    finding.problems.push_back(fmt::format("it has {} different labels", counts.size()));
  for (const auto& [label, count] : counts) {
    if (counts.size() <= kMostLabels) finding.facts["label_counts"][std::to_string(label)] = count;
  }
  if (finite < geometry->points.size())
    finding.problems.push_back(
        fmt::format("{} points are not finite", geometry->points.size() - finite));
  try {
    Random random(0);
    sample_points(*geometry, 1, false, random);
    if (box->first == box->second) finding.problems.emplace_back("its points all lie in one place");
  } catch (const std::invalid_argument& problem) {
    finding.problems.emplace_back(problem.what());
  }
  return finding;
}

Finding inspect_image(const fs::path& path) {
  const auto decoded = std::make_shared<DecodedImage>(read_image(path));
  return {{{"kind", "image"},
           {"format", decoded->format},
           {"mode", decoded->mode},
           {"height", decoded->image.height},
           {"width", decoded->image.width}},
          {},
          [decoded] {
            Image image = decoded->image;  // A mask's small numbers would look black.
            const bool is_mask = std::ranges::max(image.pixels) < 32;
            for (std::size_t i = 0; is_mask && i < image.pixels.size(); ++i)
              if (image.pixels[i] > 0) image.pixels[i] = label_colour(image.pixels[i])[i % 3];
            return image;
          }};
}

Finding inspect_volume(const fs::path& path) {
  const auto volume = std::make_shared<Volume>(read_volume(path));
  const Shape shape{volume->size[0], volume->size[1], volume->size[2], volume->channels};
  const auto [least, greatest] = std::ranges::minmax(volume->values);
  return {{{"kind", "volume"},
           {"shape", shape},
           {"spacing", volume->spacing},
           {"min", least},
           {"max", greatest}},
          {},
          [volume, shape] { return draw_image(volume->values, shape, {}); }};
}

Finding inspect_weights(const fs::path& path) {
  Json shapes = Json::object();
  std::int64_t values = 0;
  const SafetensorsReader file(path);
  for (const auto& [name, shape] : file.shapes()) {
    shapes[name] = shape;
    values += element_count(shape);
  }
  return {{{"kind", "weights"},
           {"tensors", shapes.size()},
           {"values", values},
           {"checksum", file.has_checksum() ? "matches" : "none"},
           {"shapes", shapes}}};
}

Finding inspect_run(const fs::path& folder) {
  const auto last_line = [&](const char* log) {
    Json last;
    std::ifstream lines(folder / log);
    for (std::string line; std::getline(lines, line);) {
      if (Json entry = Json::parse(line, nullptr, false); entry.is_object())
        last = std::move(entry);
    }
    return last;
  };
  Finding finding{{{"kind", "run"},
                   {"last_step", last_line("metrics.jsonl")},
                   {"last_eval", last_line("eval.jsonl")},
                   {"checkpoints", Json::array()},
                   {"settings", {}}}};
  const auto noting_problems = [&](const auto& look) {
    try {
      look();
    } catch (const std::invalid_argument& problem) {
      finding.problems.emplace_back(problem.what());
    }
  };
  noting_problems([&] { finding.facts["settings"] = read_checked_json(folder / "settings.json"); });
  for (const fs::path& file : files_in(folder)) {
    const std::string name = file.filename();
    if (!name.ends_with(".safetensors") || name == "model.safetensors") continue;
    noting_problems([&] {
      const SafetensorsReader checked(file);
      if (!name.starts_with("checkpoint-")) return;
      if (!checked.has_checksum()) refuse(file, "it has no checksum");
      finding.facts["checkpoints"].push_back(name);
    });
  }
  noting_problems([&] {
    finding.facts["weights"] = inspect_weights(folder / "model.safetensors").facts;
    finding.facts["weights"].erase("shapes");
  });
  return finding;
}

/// Reads samples from the start, up to a size, and returns how many.
std::int64_t check_samples(Split& split, std::vector<std::string>& problems) {
  constexpr std::int64_t kMostFloats = std::int64_t{40} << 20U;
  constexpr std::size_t kMostProblems = 20;
  std::vector<float> sample(element_count(split.sample_shape()));
  std::vector<std::int32_t> labels(split.labels_per_sample());
  const std::int64_t count = std::min(split.size(), kMostFloats / std::ssize(sample) + 1);
  for (std::int64_t i = 0; i < count; ++i) {
    try {
      split.read(std::array{i}, sample, labels);
    } catch (const std::invalid_argument& problem) {
      if (!problems.empty() && problems.back() == problem.what()) return i;
      problems.emplace_back(problem.what());
      if (problems.size() >= kMostProblems) return i + 1;
    }
  }
  return count;
}

Finding inspect_data_set(const fs::path& path, const InspectOptions& options) {
  std::error_code no_list;
  const bool only_tests = fs::file_size(path / kTrainList, no_list) == 0;  // They open as `train`.
  const auto set = std::make_shared<DataSet>(open_data_set(path, {.test_area = options.test_area,
                                                                  .for_evaluation = only_tests,
                                                                  .data_key = options.data_key,
                                                                  .label_key = options.label_key}));
  Finding finding{
      {{"kind", "data set"},
       {"samples", {{"train", set->train.size()}, {"test", set->test ? set->test->size() : 0}}},
       {"shape", set->train.sample_shape()},
       {"type", set->train.holds_bytes() ? "uint8" : "float"},
       {"labels_per_sample", set->train.labels_per_sample()}},
      set->warnings,
      [set] { return draw_samples(set->train, set->scaling); }};
  if (only_tests) finding.facts["samples"] = {{"train", 0}, {"test", set->train.size()}};
  if (set->train.holds_bytes())
    finding.facts.update({{"mean", set->scaling.mean}, {"std", set->scaling.deviation}});
  std::vector<std::string> names = set->class_names;
  while (std::ssize(names) < set->classes) names.push_back(std::to_string(names.size()));
  finding.facts["classes"] = names;
  for (const auto& [name, split] :
       {std::pair{"train", &set->train}, {"test", set->test ? &*set->test : nullptr}}) {
    if (split == nullptr) continue;
    const std::vector<std::int64_t> counts = split->count_labels(set->classes);
    finding.facts["class_counts"][name] = counts;
    finding.facts["checked_samples"][name] = check_samples(*split, finding.problems);
    if (const auto absent = std::count(counts.begin(), counts.end(), 0); absent > 0) {
      finding.problems.push_back(
          fmt::format("the {} split lacks {} of the classes, starting with '{}'", name, absent,
                      names[std::find(counts.begin(), counts.end(), 0) - counts.begin()]));
    }
  }
  return finding;
}

bool is_raw_file(const fs::path& path) {
  return is_geometry_file(path) || is_image_file(path) || is_volume_file(path) || is_idx_file(path);
}

Finding inspect_raw_folder(const fs::path& folder) {
  const std::vector<Source> sources = group_sources(folder, find_raw_files(folder, is_raw_file));
  if (sources.empty())
    refuse(folder, "it holds no data set, run, clouds, meshes, images or volumes");
  std::map<std::string, int> types;
  std::map<std::string, int> splits;
  std::map<std::string, int> categories;
  for (const Source& source : sources) {
    ++types[lower_case_name(fs::path(source.path).extension())];
    ++splits[!source.is_test ? "neither" : *source.is_test ? "test" : "train"];
    if (!source.category.empty()) ++categories[source.category];
  }
  return {{{"kind", "raw folder"},
           {"files", sources.size()},
           {"types", types},
           {"splits", splits},
           {"folders", categories}}};
}

Finding find(const fs::path& path, const InspectOptions& options) {
  std::error_code unreachable;
  if (fs::is_directory(path, unreachable)) {
    if (fs::exists(path / "settings.json", unreachable) &&
        fs::exists(path / "metrics.jsonl", unreachable))
      return inspect_run(path);
    const std::vector<fs::path> files = files_in(path);
    const bool is_set = std::ranges::any_of(files, [](const fs::path& file) {
      return named_as_shard(file) || file.filename() == kTrainList || file.filename() == kAllList;
    });
    return is_set ? inspect_data_set(path, options) : inspect_raw_folder(path);
  }
  if (is_shard_pattern(path)) return inspect_data_set(path, options);
  require_file(path);
  const std::string name = lower_case_name(path);
  if (name.ends_with(".safetensors")) return inspect_weights(path);
  if (is_image_file(path)) return inspect_image(path);
  if (is_volume_file(path)) return inspect_volume(path);
  if (is_geometry_file(path) && !name.ends_with("_files.txt"))
    return inspect_geometry(path, options);
  if (!named_as_shard(path) && !name.ends_with(".txt")) {
    refuse(path, std::string("expected a data set, a run, safetensors, an image, NIfTI, or ") +
                     kGeometryFiles);
  }
  return inspect_data_set(path, options);
}

}  // namespace
}  // namespace overspill::io

std::string overspill::inspect(const std::filesystem::path& path, const InspectOptions& options) {
  using namespace io;
  std::error_code unreachable;
  if (!options.preview.empty() && (!lower_case_name(options.preview).ends_with(".png") ||
                                   fs::equivalent(path, options.preview, unreachable))) {
    refuse(options.preview, "a preview must be a .png file, and not the one inspected");
  }
  Finding finding = find(path, options);
  if (!options.preview.empty()) {
    if (!finding.draw)
      refuse(path, "only a data set, a cloud, a mesh, an image or a volume has a preview");
    if (!fs::is_directory(fs::absolute(options.preview).parent_path(), unreachable))
      refuse(options.preview, "there is no such folder");
    replace_text(options.preview, encode_png(finding.draw()));
  }
  finding.facts["problems"] = finding.problems;
  return finding.facts.dump(-1, ' ', false, Json::error_handler_t::replace);
}
