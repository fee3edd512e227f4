#pragma once

#include <chrono>

#include "progress.hpp"
#include "report.hpp"
#include "run_folder.hpp"
#include "run_logs.hpp"
#include "run_state.hpp"

namespace overspill::cli {

/// Steps a trainer, and between steps logs, evaluates and saves checkpoints.
class TrainingRun {
 public:
  /// The folder must have begun. `state` is kept up to date.
  TrainingRun(const Arguments& arguments, const Job& job, Trainer& trainer, RunFolder& folder,
              RunState& state);

  /// To the run's end or a signal, and saves. `after_step` is told each step's number.
  void run(const std::function<void(std::int64_t)>& after_step);
  /// Fills in the steps, the loss, the time and the evaluation.
  void describe(Outcome& outcome) const;

 private:
  using Clock = std::chrono::steady_clock;

  void fit(const std::function<void(std::int64_t)>& after_step);
  void evaluate();
  void evaluate_between_epochs();
  void watch(const StepReport& report);
  void save();

  const Arguments& arguments_;
  const Job& job_;
  Trainer& trainer_;
  RunFolder& folder_;
  RunState& state_;
  RunLogs logs_;
  std::string test_data_;  ///< Its fingerprint.
  std::optional<Best> best_;
  std::string saved_note_;
  std::int64_t saved_step_ = state_.last.step;
  Clock::time_point saved_at_ = Clock::now();
  bool has_test_labels_ = true;
  std::vector<float> step_seconds_;
  std::optional<Metrics> metrics_;  ///< Of the weights as they are.
};

}  // namespace overspill::cli
