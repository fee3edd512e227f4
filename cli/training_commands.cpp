#include <fmt/format.h>

#include <iostream>

#include "commands.hpp"
#include "console.hpp"
#include "plan_report.hpp"
#include "profile_report.hpp"
#include "run_files.hpp"
#include "run_settings.hpp"
#include "training_run.hpp"
#include "units.hpp"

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

/// Writes the files, and returns the text.
std::string finish_profile(Trainer& trainer, const Job& job, Outcome& outcome) {
  const Profile profile = trainer.finish_profile();
  outcome.profile = profile.summary();
  return profile_text(profile.summary(), trainer.plan(),
                      outcome.device == "cpu" ? "the CPU" : printable(outcome.hardware)) +
         write_profile(profile, job, outcome.folder);
}

/// At the run's earlier tile, unless another is asked for or the budgets cannot hold it.
Trainer make_trainer(const Job& job, std::optional<std::int64_t> earlier_tile) {
  if (earlier_tile && !job.trainer.tile) {
    TrainerOptions options = job.trainer;
    options.tile = earlier_tile;
    try {
      return {job.model, options};
    } catch (const BudgetError& refusal) {
      tell({fmt::format("the run's tile of {} needs {} of {} memory, so another is chosen",
                        *earlier_tile, format_bytes(refusal.least_bytes()),
                        refusal.memory() == BudgetError::Memory::device ? "device" : "host")});
    }
  }
  return {job.model, job.trainer};
}

void resume(Trainer& trainer, const RunFolder& folder, const CheckpointInfo& checkpoint,
            std::int64_t steps) {
  trainer.load_checkpoint(folder.checkpoint());
  const auto warn = [](const char* what, const auto& before, const auto& now) {
    if (before != now)
      tell({fmt::format(
          "warning: the {} was {} and is {} now, so rounding will differ from an unbroken run's",
          what, before, now)});
  };
  warn("tile", checkpoint.tile, trainer.plan().tile);
  warn("device", checkpoint.platform, trainer.platform());
  tell({checkpoint.steps < steps
            ? fmt::format("resuming after step {} of {}", checkpoint.steps, steps)
            : fmt::format("the run has done its {} steps already", checkpoint.steps)});
}

/// Calls a checkpoint good only if a good loss has followed it.
void tell_how_to_resume(const RunFolder& folder, const RunState& state, bool is_diverging) {
  if (folder.checkpoint().empty()) return;
  const std::string latest = folder.checkpoint();
  const std::string good = folder.path() / checkpoint_name(state.good_step);
  const std::string command = "overspill train --resume --out " + folder.path().string();
  if (latest == good || !is_diverging) {
    tell({fmt::format("the {} checkpoint is {}; go on from it {}: {}",
                      latest == good ? "last good" : "latest", latest,
                      is_diverging ? "by adding a lower --lr or a --clip-grad-norm to" : "with",
                      command)});
  } else if (state.good_step == 0) {
    tell(
        {fmt::format("{} may have diverged, and there is no earlier one that is known not to; "
                     "start again with --overwrite and a lower --lr",
                     latest)});
  } else {
    tell({fmt::format(
        "the last good checkpoint is {}. To go back to it, {}add a lower --lr or a "
        "--clip-grad-norm to: {}",
        good,
        RunState::from(read_checkpoint(latest)).losses.has_run_away ? ""
                                                                    : "delete the later ones, and ",
        command)});
  }
}

/// Under the same rate a run would only diverge again, so it goes back only if that was changed.
void leave_diverged(RunFolder& folder, CheckpointInfo& checkpoint, RunState& state,
                    const Json& settings) {
  if (!state.losses.has_run_away) return;
  if (!state.tracks_good_step) state.good_step = folder.find_step_with_good_loss();
  const auto differs = [&](const char* key) {
    return state.settings.value(key, Json()) != settings.at(key);
  };
  const std::string diverged = folder.checkpoint();
  const auto good = state.good_step > 0 && (differs("lr") || differs("clip_grad_norm"))
                        ? folder.go_back_to(state.good_step)
                        : std::nullopt;
  tell({fmt::format("warning: the loss had run away when {} was saved{}", diverged,
                    good ? ", so the run goes back to the last good checkpoint" : "")});
  if (!good) return;
  checkpoint = *good;
  state = RunState::from(checkpoint);
  state.good_step = checkpoint.steps;
}

}  // namespace

int run_train(Arguments arguments) {
  RunFolder folder(arguments);
  std::optional<CheckpointInfo> checkpoint =
      arguments.resume ? folder.find_checkpoint() : std::nullopt;
  RunState state = checkpoint ? RunState::from(*checkpoint) : RunState();
  if (checkpoint) keep_ignored_class(arguments, state.settings);
  Job job = make_job(arguments);
  tell(job.warnings);
  const Json settings = recipe_settings(arguments, job);
  std::optional<std::int64_t> earlier_tile;
  if (checkpoint) {
    leave_diverged(folder, *checkpoint, state, settings);
    tell(compare_settings(state.settings, settings));
    earlier_tile = checkpoint->tile;
    job.trainer.initial_weights.clear();
  } else if (arguments.resume) {
    earlier_tile = folder.find_earlier_start(settings);
    job.trainer.initial_weights = folder.follow_replaced(job.trainer.initial_weights);
    tell({"there is no checkpoint yet, so the run starts from the beginning"});
  }
  Trainer trainer = make_trainer(job, earlier_tile);
  tell(trainer.plan().notes);
  std::cerr << overview_text(job, trainer.plan());
  if (checkpoint) resume(trainer, folder, *checkpoint, job.fit.steps);
  std::optional<Window> window = arguments.profile;
  if (window && window->first <= trainer.steps_done()) window.reset();
  if (window) window = start_profile(trainer, job, *window, "--profile");

  catch_signals();
  state.settings = with_machine_settings(settings, job, trainer);
  Outcome outcome{
      .device = trainer.device(), .hardware = trainer.hardware(), .plan = trainer.plan()};
  try {
    folder.begin(state.settings);
    outcome.folder = folder.path();
    TrainingRun run(arguments, job, trainer, folder, state);
    run.run([&](std::int64_t step) {
      if (window && !outcome.profile &&
          step >= (caught_signal() == 0 ? window->last : window->first))
        std::cerr << '\n' << finish_profile(trainer, job, outcome);
    });
    run.describe(outcome);
  } catch (const std::exception& failure) {
    tell_how_to_resume(
        folder, state,
        state.losses.has_run_away ||
            std::string_view(failure.what()).find("learning rate") != std::string::npos);
    throw;
  }
  if (!job.data.test) tell({"there are no test samples, so nothing is evaluated"});
  if (caught_signal() != 0) tell({fmt::format("stopped by a signal after step {}", outcome.steps)});
  if (state.losses.has_run_away)
    tell({fmt::format("warning: the loss is not back, so {} holds weights that have diverged",
                      kWeightsFile)});
  if (caught_signal() != 0 || state.losses.has_run_away)
    tell_how_to_resume(folder, state, state.losses.has_run_away);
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

}  // namespace overspill::cli
