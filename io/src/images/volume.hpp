#pragma once

#include <array>
#include <filesystem>
#include <vector>

#include "io/data_set.hpp"

namespace overspill::io {

/// A NIfTI file, turned so that its axes are the nearest to z, y and x, which rise towards the
/// patient's head, front and right.
struct Volume {
  std::array<std::int64_t, 3> size{};
  std::int64_t channels = 1;
  std::array<double, 3> spacing{};  ///< In millimetres, as are the corners.
  std::array<std::array<double, 3>, 4>
      corners{};              ///< The first voxel, and the last along each axis.
  std::vector<float> values;  ///< [z, y, x, channels], scaled as the header says.
};

bool is_volume_file(const std::filesystem::path& path);

/// Throws std::invalid_argument, with "path: cause". The header alone is quick to read.
Volume read_volume(const std::filesystem::path& path, bool with_values = true);

}  // namespace overspill::io
