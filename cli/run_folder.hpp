#pragma once

#include "arguments.hpp"
#include "open_file.hpp"

namespace overspill::cli {

/// Where a run's files go, locked against other runs. An earlier run there is resumed or replaced
/// only if that was asked for.
class RunFolder {
 public:
  /// Checks the place, and creates nothing yet but the lock of a folder that is there.
  explicit RunFolder(const Arguments& arguments);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// The latest checkpoint that is whole, after a warning for each that is not. Refuses a run that
  /// has only damaged ones.
  std::optional<CheckpointInfo> find_checkpoint();
  /// The one that was found or saved last. Empty if there is none.
  [[nodiscard]] const std::filesystem::path& checkpoint() const { return checkpoint_; }

  /// Makes the folder and locks it.
  void create();
  /// Creates it, clears away what the run replaces, and writes the settings.
  void begin(const std::string& settings);

  /// Keeps the checkpoint before it too, in case the disk damages this one.
  void save_checkpoint(Trainer& trainer, const std::string& note);
  void save_latest(Trainer& trainer) const;
  void save_best(Trainer& trainer) const;

 private:
  void lock();
  void require_unused() const;
  void clear_earlier_run() const;

  const Arguments& arguments_;
  std::filesystem::path path_;
  std::optional<OpenFile> lock_;
  std::filesystem::path checkpoint_;
};

}  // namespace overspill::cli
