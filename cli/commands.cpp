#include "commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "console.hpp"
#include "data_commands.hpp"
#include "plan_report.hpp"
#include "profile_report.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "run_folder.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

std::optional<double> median(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Keeps a window inside the run, and starts its profile.
Window start_profile(Trainer& trainer, const Job& job, Window window, const char* flag) {
  if (job.fit.steps == 1 && window.first == 2) window.first = 1;
  if (window.first <= job.fit.steps && job.fit.steps < window.last)
    tell(
        {fmt::format("{}: the run ends at step {}, and so does the profile", flag, job.fit.steps)});
  window.last = std::min(window.last, job.fit.steps);
  try {
    if (window.first > window.last)
      throw std::invalid_argument(fmt::format("the run has only {} steps", job.fit.steps));
    trainer.start_profile(window.last - window.first + 1, window.first - 1);
  } catch (const std::invalid_argument& problem) {
    throw std::invalid_argument(fmt::format("{}: {}", flag, problem.what()));
  }
  return window;
}

/// Writes the files, and returns the text.
std::string finish_profile(Trainer& trainer, const Job& job, Outcome& outcome) {
  const Profile profile = trainer.finish_profile();
  outcome.profile = profile.summary();
  return profile_text(profile.summary(), trainer.plan(),
                      outcome.device == "cpu" ? "the CPU" : printable(outcome.hardware)) +
         write_profile(profile, job, outcome.folder);
}

void fit(Trainer& trainer, const Job& job, std::optional<Window> window, RunFolder& folder,
         Outcome& outcome) {
  Progress progress(job.fit.steps, "steps");
  std::vector<double> seconds;
  trainer.fit(*job.data.train, job.fit, [&](const StepReport& report) {
    outcome.steps = report.step;
    outcome.loss = report.loss;
    if (report.step > 1) seconds.push_back(report.seconds);  // The first warms everything up.
    folder.log_step(as_json(report));
    progress.update(report.step, fmt::format("epoch {}/{}  loss {:.4f}  lr {:.2g}", report.epoch,
                                             job.epochs, report.loss, report.learning_rate));
    const bool going_on = caught_signal() == 0;
    if (window && !outcome.profile && report.step >= (going_on ? window->last : window->first)) {
      std::cerr << '\n' << finish_profile(trainer, job, outcome);
    }
    return going_on;
  });
  outcome.step_seconds = median(std::move(seconds));
}

/// A bad sample in hour ten must not cost the ten hours.
void salvage(Trainer& trainer, const RunFolder& folder, std::int64_t steps) {
  try {
    if (steps == 0) return;
    folder.save_weights(trainer);
    tell({fmt::format("the weights after step {} are saved in {}", steps, folder.path().string())});
  } catch (const std::runtime_error& failure) {
    tell({failure.what()});
  }
}

std::optional<Metrics> evaluate(Trainer& trainer, const Job& job) {
  if (!job.data.test || caught_signal() != 0) return std::nullopt;
  Progress progress(job.data.test->size(), "samples");
  const Metrics metrics = trainer.evaluate(*job.data.test, [&](std::int64_t done) {
    progress.update(done, "testing");
    return caught_signal() == 0;
  });
  return metrics.samples == job.data.test->size() ? std::optional(metrics) : std::nullopt;
}

int run_train(const Arguments& arguments) {
  RunFolder folder(arguments);
  const Job job = make_job(arguments);
  tell(job.warnings);
  Trainer trainer(job.model, job.trainer);
  tell(trainer.plan().notes);
  std::cerr << overview_text(job, trainer.plan());
  std::optional<Window> window = arguments.profile;
  if (window) window = start_profile(trainer, job, *window, "--profile");
  catch_signals();
  folder.begin(settings_json(arguments, job, trainer));

  Outcome outcome{.device = trainer.device(),
                  .hardware = trainer.hardware(),
                  .plan = trainer.plan(),
                  .folder = folder.path()};
  try {
    fit(trainer, job, window, folder, outcome);
  } catch (...) {
    salvage(trainer, folder, outcome.steps);
    throw;
  }
  folder.save_weights(trainer);
  if (!job.data.test) tell({"there are no test samples, so nothing is evaluated"});
  outcome.metrics = evaluate(trainer, job);
  if (caught_signal() != 0) {
    tell({fmt::format("stopped by a signal after step {}; its weights are saved", outcome.steps)});
  }
  print(arguments.json ? as_json(outcome) : as_text(job, outcome));
  return caught_signal() != 0 ? 128 + caught_signal() : 0;
}

int run_profile(Arguments arguments) {
  constexpr std::int64_t kUsualSteps = 3;
  const Window asked =
      arguments.profile.value_or(Window{2, arguments.steps.value_or(kUsualSteps) + 1});
  arguments.steps = asked.last;
  arguments.learning_rate =
      0;  // It costs the same, and no weights are kept, so nothing need diverge.
  arguments.min_learning_rate.reset();
  RunFolder folder(arguments);
  const Job job = make_job(arguments);
  tell(job.warnings);
  Trainer trainer(job.model, job.trainer);
  tell(trainer.plan().notes);
  std::cerr << overview_text(job, trainer.plan());
  start_profile(trainer, job, asked, arguments.profile ? "--profile" : "--steps");
  folder.create();
  {
    Progress progress(job.fit.steps, "steps");
    trainer.fit(*job.data.train, job.fit, [&](const StepReport& report) {
      progress.update(report.step, "profiling");
      return true;
    });
  }
  Outcome outcome{.device = trainer.device(),
                  .hardware = trainer.hardware(),
                  .plan = trainer.plan(),
                  .folder = folder.path()};
  const std::string text = finish_profile(trainer, job, outcome);
  print(arguments.json ? profile_json(outcome) : text);
  return 0;
}

/// A host budget that is too small may do with more of the device, which a sweep still shows.
PlanSummary plan_or_sweep(const Arguments& arguments, const Job& job) {
  try {
    return plan(job.model, job.trainer);
  } catch (const BudgetError& refusal) {
    if (!arguments.sweep || arguments.json || refusal.memory() != BudgetError::Memory::host) throw;
    TrainerOptions roomy = job.trainer;
    roomy.host_memory = refusal.least_bytes();
    print(sweep_text(sweep_budgets(job.model, job.trainer, plan(job.model, roomy))));
    throw;
  }
}

int run_plan(const Arguments& arguments) {
  const Job job = make_job(arguments);
  tell(job.warnings);
  const PlanSummary summary = plan_or_sweep(arguments, job);
  tell(summary.notes);
  if (!arguments.json) print(overview_text(job, summary) + layers_text(summary));
  if (arguments.report)
    tell({"the predicted report is in " + write_predicted_report(arguments, job).string()});
  std::vector<SweepPoint> sweep;
  if (arguments.sweep) sweep = sweep_budgets(job.model, job.trainer, summary);
  if (arguments.json) print(as_json(summary, sweep));
  if (!arguments.json && arguments.sweep) print(sweep_text(sweep));
  return 0;
}

}  // namespace

int run(const Arguments& arguments) {
  if (arguments.command == Command::train) return run_train(arguments);
  if (arguments.command == Command::plan) return run_plan(arguments);
  if (arguments.command == Command::profile) return run_profile(arguments);
  return arguments.command == Command::prepare ? run_prepare(arguments) : run_inspect(arguments);
}

}  // namespace overspill::cli
