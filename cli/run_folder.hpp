#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "arguments.hpp"

namespace overspill::cli {

/// Where a run's files go. An earlier run there is replaced only if that was asked for.
class RunFolder {
 public:
  /// Checks the place, and creates nothing yet.
  explicit RunFolder(const Arguments& arguments);

  /// Makes the folder, and checks that it can be written to.
  void create();
  /// Creates the folder and writes the settings.
  void begin(const std::string& settings);
  void log_step(const std::string& line);
  void save_weights(Trainer& trainer) const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::string model_;
  std::ofstream metrics_;
};

}  // namespace overspill::cli
