// Raw files to data sets. Bad input throws std::invalid_argument.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace overspill::io {

/// overspill/prepare.hpp describes these.
struct PrepareOptions {
  std::filesystem::path source;
  std::filesystem::path out;
  std::optional<std::int64_t> points;
  bool farthest = false;
  std::optional<std::string> label_column;
  double block_size = 1;
  std::optional<double> stride;
  std::optional<std::int64_t> test_area;
  std::optional<std::int64_t> size;
  std::optional<std::int64_t> segments;
  std::optional<double> test_fraction;
  std::filesystem::path classes_file;
  std::uint64_t seed = 0;
  std::optional<int> threads;
  bool strict = false;
  bool overwrite = false;
  std::function<bool(std::int64_t done, std::int64_t total)> on_progress;
  bool unlabelled = false;
  std::optional<int> colour_column;
  std::vector<std::string> include;
};

struct Skipped {
  std::string path;
  std::string reason;
};

struct Prepared {
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::vector<std::string> classes;
  std::vector<Skipped> skipped;
  std::vector<std::string> warnings;
};

// `out` appears only when it is complete, and is the same at any count of threads.
Prepared prepare_images(const PrepareOptions& options);
Prepared prepare_shapes(const PrepareOptions& options);
Prepared prepare_scenes(const PrepareOptions& options);

}  // namespace overspill::io
