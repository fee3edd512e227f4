// A training run: opening or resuming it, and stepping it to its end.
#pragma once

#include "training/job.hpp"
#include "training/run_folder.hpp"

namespace overspill::training {

/// A run that is ready for its next step.
// NOLINTNEXTLINE(bugprone-exception-escape): it is about the destructor of nlohmann's JSON.
struct Run {
  const RunConfig& config;
  RunFolder folder;
  RunState state;
  Job job;
  Trainer trainer;
};

/// How a run reports, and learns that it is to stop. All must be set.
struct RunHooks {
  Notify notify;
  std::function<bool()> should_stop;  ///< All ranks must get the same answer.
  // Each of these two is called when its work starts. What it returns is told of each step, or of
  // how many test samples are done, and is destroyed when that work ends.
  std::function<std::function<void(const StepReport&)>()> watch_steps;
  std::function<std::function<void(std::int64_t)>()> watch_test;
  /// For each evaluation but the one at the run's end.
  std::function<void(std::int64_t epoch, const Metrics&, bool is_best)> on_evaluation;
};

struct RunResult {
  std::optional<double> step_seconds;  ///< The median, without the first step.
  std::optional<Metrics> metrics;      ///< Of the weights as they are.
  std::optional<Best> best;
};

/// Checks the folder and the data, plans, calls `on_plan`, and under `resume` loads any checkpoint.
/// `config` must outlive the run.
Run open_run(const RunConfig& config, const Notify& notify,
             const std::function<void(const Job&, const PlanSummary&)>& on_plan);

/// Steps to the run's end or until it is to stop, and saves. Between steps it logs, evaluates and
/// saves checkpoints. If it fails, it notifies of how to resume before it throws.
RunResult train_run(Run& run, const RunHooks& hooks);

/// A note on which checkpoint to go on from, and how. Empty if there is none.
std::vector<std::string> advice_on_resuming(const Run& run, bool is_diverging);

/// False if every label was the ignored one, so that the figures mean nothing.
bool counts_a_label(const Metrics& metrics);

}  // namespace overspill::training
