// Raw files to data sets, as docs/preparing.md describes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace overspill {

enum class RawData : std::uint8_t { images, shapes, scenes, volumes };

struct PrepareOptions {
  std::optional<std::int64_t> points;  ///< By default 2048 for shapes, and 4096 for scenes.
  bool farthest_points =
      false;  ///< For shapes that are clouds. Otherwise they are drawn at random.
  /// Where each point's label is: a column, from 0 or negative from the end, or a field's name.
  std::optional<std::string> label_column;
  double block_size = 1;
  std::optional<double> stride;  ///< Of training blocks. By default half their size.
  std::optional<std::int64_t> test_area;
  std::optional<std::int64_t> size;      ///< The side of square images, or of cubes.
  std::optional<std::int64_t> segments;  ///< Makes each folder of frames a clip of this many.

  std::optional<double> test_fraction;  ///< If the files have no test split. By default 0.2.
  std::filesystem::path classes_file;   ///< One name a line, in the order of their labels.
  std::uint64_t seed = 0;
  std::optional<int> threads;  ///< They change no byte of the result.
  bool strict = false;         ///< Throws at the first file that would be skipped.
  bool overwrite = false;      ///< Replaces a data set, but nothing else.
  /// Told how many sources are done, and of how many. Returning false throws std::runtime_error.
  /// Called one call at a time, but from any thread.
  std::function<bool(std::int64_t, std::int64_t)> on_progress;
  bool unlabelled = false;  ///< For `predict`: every sample is for testing, and has the label 0.
  std::optional<int> colour_column;  ///< For scans with unnamed columns: that of red, from 0.
  /// Shell patterns for the paths to read, from the source. One that starts with `!` takes paths
  /// back out. With any, no file is left out as a mask or a copy.
  std::vector<std::string> include;
  std::filesystem::path masks;  ///< For images and volumes: the folder of their labels.
  bool full_size = false;       ///< Images keep their pixels, as they do with masks and no `size`.
  std::vector<double>
      spacing;  ///< Of voxels in mm, for z, y and x or for all. By default the median.
};

struct SkippedFile {
  std::string path;
  std::string reason;
};

struct PreparedData {
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::vector<std::string> classes;
  std::vector<SkippedFile> skipped;
  std::vector<std::string> warnings;
};

/// `out` appears only once it is complete.
PreparedData prepare(RawData kind, const std::filesystem::path& source,
                     const std::filesystem::path& out, const PrepareOptions& options = {});

struct InspectOptions {
  std::filesystem::path preview;  ///< If it is not empty, a PNG file to draw samples in.
  std::optional<std::string> label_column;
  std::optional<std::int64_t> test_area;
  std::string data_key = "data";
  std::string label_key = "label";
};

/// A JSON object about a data set, a raw file or folder, a weights file or a run.
std::string inspect(const std::filesystem::path& path, const InspectOptions& options = {});

}  // namespace overspill
