#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "images/volume.hpp"
#include "io/text.hpp"
#include "prepare/masks.hpp"
#include "prepare/set_writer.hpp"

namespace overspill::io {
namespace {

namespace fs = std::filesystem;

/// The Decathlon lists names by value, and nnU-Net values by name.
std::map<std::int64_t, std::string> listed_labels(const fs::path& file) try {
  std::map<std::int64_t, std::string> names;
  if (!fs::exists(file)) return names;
  const auto labels = nlohmann::json::parse(read_text(file)).at("labels");
  for (const auto& [key, value] : labels.items())
    value.is_string() ? names[nlohmann::json::parse(key)] = value : names[value] = key;
  return names;
} catch (const nlohmann::json::exception& problem) {
  refuse(file,
         fmt::format("expected JSON whose 'labels' pairs numbers with names ({})", problem.what()));
}

/// It must lie on the voxels of `image`.
std::vector<Mark> read_voxel_labels(const std::string& path, const Volume& image) {
  const Volume mask = read_volume(path);
  const auto reject = [&](const std::string& problem) {
    throw std::invalid_argument(fmt::format("its mask {} {}", path, problem));
  };
  if (mask.size != image.size || mask.channels != 1)
    reject(fmt::format("is {} x {} when turned by its affine, not {} x 1",
                       fmt::join(mask.size, " x "), mask.channels, fmt::join(image.size, " x ")));
  for (int i = 0; i < 12; ++i) {
    if (std::abs(mask.corners[i / 3][i % 3] - image.corners[i / 3][i % 3]) >
        image.spacing[2 - i % 3] / 2)
      reject("lies elsewhere in space; save it with the image's affine");
  }
  std::vector<Mark> marks(mask.values.size());
  std::ranges::transform(mask.values, marks.begin(), [&](float value) {
    if (!(value > -0.01F && value < 1e6F) || std::abs(value - std::round(value)) > 0.01F)
      reject(fmt::format("has the label {}, which is no whole number from 0", value));
    return mark_of(std::lround(value));
  });
  return marks;
}

/// The stored voxels: their count and their spacing along each axis.
struct Lattice {
  std::array<std::int64_t, 3> size{};
  std::array<double, 3> spacing{};

  [[nodiscard]] std::int64_t extent(const Volume& volume, int axis) const {
    return std::max<std::int64_t>(
        std::llround(static_cast<double>(volume.size[axis]) * volume.spacing[axis] / spacing[axis]),
        1);
  }
  /// Where each stored voxel lies among the volume's, or -1 outside it. A larger one keeps its
  /// centre.
  [[nodiscard]] std::vector<double> places(const Volume& volume, int axis) const {
    const std::int64_t own = extent(volume, axis);
    const auto count = static_cast<double>(volume.size[axis]);
    std::vector<double> all(size[axis], -1);
    for (std::int64_t i = 0; i < std::min(own, size[axis]); ++i) {
      const std::int64_t place = i + std::max<std::int64_t>(own - size[axis], 0) / 2;
      all[i] =
          std::clamp((static_cast<double>(place) + 0.5) * count / static_cast<double>(own) - 0.5,
                     0.0, count - 1);
    }
    return all;
  }
};

Lattice choose_lattice(const std::vector<Volume>& headers, const Preparation& options) {
  Lattice lattice;
  for (int axis = 0; axis < 3 && !headers.empty(); ++axis) {
    std::vector<double> all(headers.size());
    std::ranges::transform(headers, all.begin(),
                           [&](const Volume& one) { return one.spacing[axis]; });
    std::ranges::sort(all);
    lattice.spacing[axis] = options.spacing.empty()
                                ? all[(all.size() - 1) / 2]
                                : options.spacing[axis % options.spacing.size()];
    for (const Volume& one : headers)
      lattice.size[axis] =
          options.size.value_or(std::max(lattice.size[axis], lattice.extent(one, axis)));
  }
  return lattice;
}

/// Values are interpolated linearly and padded with their least. Labels are the nearest voxel's.
void resample(const Volume& volume, const std::vector<Mark>& marks, const Lattice& lattice,
              const MaskClasses& classes, std::vector<float>& values,
              std::vector<std::int32_t>& codes) {
  const std::array places{lattice.places(volume, 0), lattice.places(volume, 1),
                          lattice.places(volume, 2)};
  const auto [depth, height, width] = lattice.size;
  values.assign(depth * height * width * volume.channels, std::ranges::min(volume.values));
  if (!marks.empty()) codes.assign(depth * height * width, kVoidCode);
  for (std::int64_t i = 0; i < depth * height * width; ++i) {
    const std::array at{places[0][i / width / height], places[1][i / width % height],
                        places[2][i % width]};
    if (std::ranges::min(at) < 0) continue;
    std::fill_n(&values[i * volume.channels], volume.channels, 0.0F);
    double heaviest = 0;
    for (unsigned corner = 0; corner < 8; ++corner) {
      double weight = 1;
      std::int64_t voxel = 0;
      for (unsigned axis = 0; axis < 3; ++axis) {
        const std::int64_t own = static_cast<std::int64_t>(at[axis]) + (corner >> axis & 1U);
        weight *= 1 - std::abs(at[axis] - static_cast<double>(own));
        voxel = voxel * volume.size[axis] + own;
      }
      for (std::int64_t c = 0; weight > 0 && c < volume.channels; ++c)
        values[i * volume.channels + c] +=
            static_cast<float>(weight) * volume.values[voxel * volume.channels + c];
      if (weight > heaviest && !marks.empty()) codes[i] = classes.code(marks[voxel]);
      heaviest = std::max(heaviest, weight);
    }
  }
}

}  // namespace

PreparedData prepare_volumes(const Preparation& given) {
  Preparation options = given;
  PreparedData outcome;
  if (fs::is_directory(given.source / "imagesTr")) {  // The Decathlon's layout.
    options.source /= options.unlabelled ? "imagesTs" : "imagesTr";
    if (!options.unlabelled && options.masks.empty()) options.masks = given.source / "labelsTr";
    if (!options.unlabelled && fs::exists(given.source / "imagesTs"))
      outcome.warnings.emplace_back(
          "imagesTs has no labels, so it is left out; --unlabelled prepares it");
  }
  const std::vector<std::string> files = find_raw_files(options.source, is_volume_file);
  if (files.empty()) refuse(options.source, "expected NIfTI files here, as .nii or .nii.gz");
  if (options.masks.empty() && !options.unlabelled)
    refuse(options.source, "volumes need --masks and the folder of their labels, or --unlabelled");
  SetWriter writer(options, "volumes_");
  MaskClasses classes(options,
                      listed_labels(fs::weakly_canonical(options.source / "..") / "dataset.json"));
  const auto read_marks = [&](const Source& source, const Volume& volume) {
    return options.unlabelled ? std::vector<Mark>() : read_voxel_labels(source.files[0], volume);
  };
  std::vector<Source> sound;
  std::vector<Volume> headers;
  run_pipeline(pair_with_masks(files, options.masks, is_volume_file, options, outcome), options,
               outcome, [&](const Source& source, Reading& reading) {
                 const Volume header = read_volume(source.path, false);
                 const std::string mask = options.unlabelled ? "" : source.files[0];
                 reading.write = [&, header, mask,
                                  marks = distinct_marks(read_marks(source, header), mask)] {
                   if (headers.emplace_back(header).channels != headers[0].channels)
                     refuse(source.path,
                            fmt::format("it has {} channels, but {} has {}", header.channels,
                                        sound[0].path, headers[0].channels));
                   classes.note(marks, mask);
                   sound.push_back(source);
                 };
               });
  const Lattice lattice = choose_lattice(headers, options);
  const Shape voxels(lattice.size.begin(), lattice.size.end());
  const Shape shape{voxels[0], voxels[1], voxels[2], headers.empty() ? 1 : headers[0].channels};
  if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()) > INT32_MAX)
    refuse(options.source,
           fmt::format("volumes of {} would pass 2^31 values; give a larger --spacing or a --size",
                       fmt::join(shape, " x ")));
  outcome.warnings.push_back(fmt::format("volumes are stored as {} voxels of {:.4g} mm",
                                         fmt::join(voxels, " x "),
                                         fmt::join(lattice.spacing, " x ")));
  ClassTable table("");
  options.unlabelled ? table.declare({"unlabelled"}) : classes.settle(table, outcome);
  run_pipeline(sound, options, outcome, [&](const Source& source, Reading& reading) {
    const Volume volume = read_volume(source.path);
    std::vector<float> values;
    std::vector<std::int32_t> codes;
    resample(volume, read_marks(source, volume), lattice, classes, values, codes);
    reading.write = [&, values = std::move(values), codes = std::move(codes)] {
      writer.add(source.is_test.value(), source.name,
                 {{"data", Row::Type::float32, shape, values.data()},
                  {"spacing", Row::Type::float64, {3}, lattice.spacing.data()}},
                 options.unlabelled ? std::vector{table.code("unlabelled")} : codes);
    };
  });
  writer.finish(table, options.unlabelled ? Shape() : voxels, {}, outcome);
  return outcome;
}

}  // namespace overspill::io
