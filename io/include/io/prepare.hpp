#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

struct Prepared {
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::vector<std::string> classes;
};

/// Writes the IDX files of `source` as a data set. `out` appears only when it is complete.
Prepared prepare_idx_images(const std::filesystem::path& source, const std::filesystem::path& out);

}  // namespace overspill::io
