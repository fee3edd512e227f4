#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace overspill::io {

struct InspectOptions {
  std::filesystem::path preview;
  std::optional<std::string> label_column;
  std::optional<std::int64_t> test_area;
  std::string data_key = "data";
  std::string label_key = "label";
};

/// A JSON object about a data set, a raw file or folder, a weights file or a run.
std::string inspect(const std::filesystem::path& path, const InspectOptions& options);

}  // namespace overspill::io
