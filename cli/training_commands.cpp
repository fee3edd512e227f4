#include <fmt/format.h>

#include <iostream>

#include "commands.hpp"
#include "console.hpp"
#include "membership.hpp"
#include "progress.hpp"
#include "random_samples.hpp"
#include "report.hpp"
#include "training/agreement.hpp"
#include "training/run_files.hpp"
#include "training/run_settings.hpp"

namespace overspill::cli {
namespace {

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
    trainer.start_profile(window.last - window.first + 1, window.first - 1 - trainer.steps_done());
  } catch (const std::invalid_argument& problem) {
    throw std::invalid_argument(fmt::format("{}: {}", flag, problem.what()));
  }
  return window;
}

void show_plan(const Job& job, const PlanSummary& plan) { std::cerr << overview_text(job, plan); }

/// Shows a run's progress on stderr, and stops it at a signal. `after_step` is told each step's
/// number.
RunHooks console_hooks(const Run& run, const std::function<void(std::int64_t)>& after_step) {
  const auto watch_steps = [&run, after_step] {
    const auto bar = std::make_shared<Progress>(run.job.fit.steps, "steps", run.state.last.step);
    return [&run, after_step, bar](const StepReport& report) {
      bar->update(report.step, fmt::format("epoch {}/{}  loss {:.4f}  lr {:.2g}", report.epoch,
                                           run.job.epochs, report.loss, report.learning_rate));
      after_step(report.step);
    };
  };
  const auto watch_test = [&run] {
    const auto bar = std::make_shared<Progress>(run.job.data.test->size(), "samples", 0,
                                                Progress::Manner::if_slow);
    return [bar](std::int64_t done) { bar->update(done, "testing"); };
  };
  const auto on_evaluation = [](std::int64_t epoch, const Metrics& metrics, bool is_best) {
    tell({fmt::format("epoch {}: {}{}", epoch, metrics_line(metrics),
                      is_best ? " (the best so far)" : "")});
  };
  return {tell, [&run] { return agrees_to_stop(run.config); }, watch_steps, watch_test,
          on_evaluation};
}

}  // namespace

int run_train(const Arguments& arguments) {
  const RunConfig config = with_stored_flags(arguments.config, tell);
  if (config.model.empty() || config.data.empty()) {
    throw std::invalid_argument(fmt::format("{} is required. See overspill train --help",
                                            config.model.empty() ? "--model" : "--data"));
  }
  Run run = open_run(config, tell, show_plan);
  std::optional<Window> window = config.profile;
  if (window && (window->first <= run.trainer.steps_done() || !leads(config.trainer)))
    window.reset();
  if (window) window = start_profile(run.trainer, run.job, *window, "--profile");
  std::optional<ProfileSummary> summary;
  const auto finish_profile = [&](std::int64_t step) {
    if (!window || summary || step < (caught_signal() == 0 ? window->last : window->first)) return;
    const Profile profile = run.trainer.finish_profile();
    summary = profile.summary();
    std::cerr << '\n' << report_profile(profile, run.trainer, run.job, run.folder.path());
  };

  catch_signals();
  const RunResult result = train_run(run, console_hooks(run, finish_profile));
  if (!leads(config.trainer)) return 0;
  const bool has_diverged = run.state.losses.has_run_away;
  if (!run.job.data.test) tell({"there are no test samples, so nothing is evaluated"});
  if (caught_signal() != 0)
    tell({fmt::format("stopped by a signal after step {}", run.state.last.step)});
  if (has_diverged)
    tell({fmt::format("warning: the loss is not back, so {} holds weights that have diverged",
                      kWeightsFile)});
  if (caught_signal() != 0 || has_diverged) tell(advice_on_resuming(run, has_diverged));
  print(arguments.json ? as_json(run, result, summary) : as_text(run, result));
  return caught_signal() != 0 ? 128 + caught_signal() : 0;
}

int run_profile(const Arguments& arguments) {
  constexpr std::int64_t kUsualSteps = 3;
  RunConfig config = arguments.config;
  const Window asked = config.profile.value_or(Window{2, config.steps.value_or(kUsualSteps) + 1});
  config.steps = config.fit.steps = asked.last;
  // It costs the same, and no weights are kept, so nothing need diverge.
  config.learning_rate = 0;
  config.min_learning_rate.reset();
  RunFolder folder(config, tell);
  Job job = make_job(config);
  if (!job.data.train) {
    job.data.train =
        std::make_unique<RandomSamples>(job.trainer.batch_size, job.model_options.sample_shape,
                                        job.labels_per_sample, job.data.classes);
  }
  tell(job.warnings);
  if (config.trainer.ranks)
    require_same_job(job, run_settings(config, job), job.trainer.initial_weights);
  Trainer trainer(job.model, job.trainer);
  tell(trainer.plan().notes);
  show_plan(job, trainer.plan());
  if (leads(config.trainer))
    start_profile(trainer, job, asked, config.profile ? "--profile" : "--steps");
  folder.create();
  {
    Progress progress(job.fit.steps, "steps");
    trainer.fit(*job.data.train, job.fit, [&](const StepReport& report) {
      progress.update(report.step, "profiling");
      return true;
    });
  }
  if (!leads(config.trainer)) return 0;
  const Profile profile = trainer.finish_profile();
  const std::string text = report_profile(profile, trainer, job, folder.path());
  print(arguments.json ? profile_json(profile.summary(), trainer, folder.path()) : text);
  return 0;
}

}  // namespace overspill::cli
