#pragma once

#include <chrono>

#include "progress.hpp"
#include "report.hpp"
#include "run_folder.hpp"
#include "run_logs.hpp"

namespace overspill::cli {

/// What a checkpoint's note holds: the part of a run's state that the trainer does not own.
// NOLINTNEXTLINE(bugprone-exception-escape): it is about the destructor of nlohmann's JSON.
struct RunState {
  Json settings;
  StepReport last;
  std::int64_t evaluated_step = 0;
  double first_loss = 0;

  /// Throws std::invalid_argument unless the note is one of ours.
  static RunState from(const CheckpointInfo& checkpoint);
  [[nodiscard]] std::string note() const;
};

/// Steps a trainer, and between steps logs, evaluates and saves checkpoints.
class TrainingRun {
 public:
  /// The folder must have begun.
  TrainingRun(const Arguments& arguments, const Job& job, Trainer& trainer, RunFolder& folder,
              RunState state);

  /// To the run's end or a signal, and saves. `after_step` is told each step's number.
  void run(const std::function<void(std::int64_t)>& after_step);
  /// Fills in the steps, the loss, the time and the evaluation.
  void describe(Outcome& outcome) const;

 private:
  using Clock = std::chrono::steady_clock;

  void fit(const std::function<void(std::int64_t)>& after_step);
  void evaluate();
  void evaluate_between_epochs();
  /// Unless the loss has run away, since that checkpoint would push out a good one.
  void save_if_sane();
  void save();

  const Arguments& arguments_;
  const Job& job_;
  Trainer& trainer_;
  RunFolder& folder_;
  RunState state_;
  RunLogs logs_;
  std::string test_data_;  ///< Its fingerprint.
  std::optional<Best> best_;
  std::string saved_note_;
  std::int64_t saved_step_ = state_.last.step;
  Clock::time_point saved_at_ = Clock::now();
  bool has_run_away_ = false;
  std::vector<float> step_seconds_;
  std::optional<Metrics> metrics_;  ///< Of the weights as they are.
};

}  // namespace overspill::cli
