#pragma once

#include "training/open_file.hpp"
#include "training/run_config.hpp"
#include "training/run_state.hpp"
#include "training/shares.hpp"

namespace overspill::training {

/// What a run must keep to round as before.
struct Tiling {
  std::int64_t tile = 1;
  std::int64_t slabs = 1;
};

/// The highest accuracy so far, or mIoU where each point has a label.
struct Best {
  std::int64_t step = 0;
  double score = 0;
};

/// Where a run's files go, locked against other runs. An earlier run there is resumed or replaced
/// only if that was asked for. Ranks other than 0 only read it.
class RunFolder {
 public:
  /// Checks the place, and creates nothing yet but the lock of a folder that is there.
  /// `config` must outlive this.
  RunFolder(const RunConfig& config, Notify notify);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// The latest checkpoint that is whole, after a warning for each that is not. Refuses a run that
  /// has only damaged ones.
  std::optional<CheckpointInfo> find_checkpoint();
  /// The step of the latest checkpoint whose own loss was good, or 0.
  [[nodiscard]] std::int64_t find_step_with_good_loss() const;
  /// Makes that of an earlier step the one to resume, or warns that it cannot be read.
  std::optional<CheckpointInfo> go_back_to(std::int64_t step);
  /// The one that was found or saved last. Empty if there is none.
  [[nodiscard]] const std::filesystem::path& checkpoint() const { return checkpoint_; }

  /// Without a checkpoint: the tiling of the same run's earlier start, if it had one. Refuses to
  /// start over weights or logs that are another's.
  std::optional<Tiling> find_earlier_start(const Json& settings);
  /// Where an `--init` file is now, if this run has replaced the one that it was part of.
  [[nodiscard]] std::filesystem::path follow_replaced(const std::filesystem::path& weights) const;

  /// Makes the folder and locks it.
  void create();
  /// Creates it, clears away what the run replaces, and writes the settings.
  void begin(const Json& settings);

  /// Keeps the checkpoint before it too, in case the disk damages this one, and the last good one.
  void save_checkpoint(Trainer& trainer, const RunState& state);
  void save_latest(Trainer& trainer) const;
  /// `test_data` tells what the score was measured on.
  void save_best(Trainer& trainer, const Best& best, const std::string& test_data) const;
  /// What the best weights say of themselves, even if a run has since gone back before their step.
  /// Those that were scored on other data are set aside.
  [[nodiscard]] std::optional<Best> find_best(const std::string& test_data) const;

 private:
  [[nodiscard]] bool only_reads() const { return !leads(config_.trainer); }
  void lock();
  void require_unused() const;
  void clear_earlier_run() const;

  const RunConfig& config_;
  Notify notify_;
  std::filesystem::path path_;
  std::unique_ptr<OpenFile> lock_;
  std::filesystem::path checkpoint_;
  bool restarts_ = false;  ///< The same run was here before, and left no checkpoint.
};

}  // namespace overspill::training
