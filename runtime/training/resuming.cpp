// Starting a run, afresh or from its checkpoint.
#include "training/agreement.hpp"
#include "training/run_files.hpp"
#include "training/run_settings.hpp"
#include "training/training_run.hpp"

namespace overspill::training {
namespace {

/// Under the same rate a run would only diverge again, so it goes back only if that was changed.
void leave_diverged(RunFolder& folder, CheckpointInfo& checkpoint, RunState& state,
                    const Json& settings, const Notify& notify) {
  if (!state.losses.has_run_away) return;
  if (!state.tracks_good_step) state.good_step = folder.find_step_with_good_loss();
  const auto differs = [&](const char* key) {
    return state.settings.value(key, Json()) != settings.at(key);
  };
  const std::string diverged = folder.checkpoint();
  const auto good = state.good_step > 0 && (differs("lr") || differs("clip_grad_norm"))
                        ? folder.go_back_to(state.good_step)
                        : std::nullopt;
  notify({fmt::format("warning: the loss had run away when {} was saved{}", diverged,
                      good ? ", so the run goes back to the last good checkpoint" : "")});
  if (!good) return;
  checkpoint = *good;
  state = RunState::from(checkpoint);
  state.good_step = checkpoint.steps;
}

/// At the run's earlier tiling, unless another is asked for or the budgets cannot hold it.
Trainer make_trainer(const Job& job, std::optional<Tiling> earlier, const Notify& notify) {
  if (earlier && !job.trainer.tile &&
      job.trainer.slabs.value_or(earlier->slabs) == earlier->slabs) {
    TrainerOptions options = job.trainer;
    options.tile = earlier->tile;
    options.slabs = earlier->slabs;
    try {
      return {job.model, options};
    } catch (const BudgetError& refusal) {
      notify({fmt::format("the run's tile of {}{} needs {} of {} memory, so another is chosen",
                          earlier->tile,
                          earlier->slabs > 1 ? fmt::format(" in {} slabs", earlier->slabs) : "",
                          format_bytes(refusal.least_bytes()),
                          refusal.memory() == BudgetError::Memory::device ? "device" : "host")});
    }
  }
  return {job.model, job.trainer};
}

/// Nothing if the checkpoint is of another count of ranks, whose shares had other sizes.
std::optional<Tiling> own_tiling(const CheckpointInfo& checkpoint, const TrainerOptions& options) {
  if (!options.ranks && checkpoint.ranks.empty()) return Tiling{checkpoint.tile, checkpoint.slabs};
  if (!options.ranks || options.ranks->count != std::ssize(checkpoint.ranks)) return std::nullopt;
  const auto [tile, slabs] = checkpoint.ranks[options.ranks->own()];
  return Tiling{tile, slabs};
}

/// Ranks evaluate together, so they have to agree on that too.
Json with_evaluation(Json settings, const RunConfig& config, const Job& job) {
  if (!config.trainer.ranks) return settings;
  settings["eval_every"] = config.eval_epochs;
  settings["test data"] = job.data.test ? fmt::format("{:016x}", job.data.test->fingerprint()) : "";
  return settings;
}

void resume(Trainer& trainer, const RunFolder& folder, const CheckpointInfo& checkpoint,
            const std::optional<Tiling>& earlier, std::int64_t steps, const Notify& notify) {
  trainer.load_checkpoint(folder.checkpoint());
  const auto warn = [&](const char* what, const auto& before, const auto& now) {
    if (before != now)
      notify({fmt::format(
          "warning: the {} was {} and is {} now, so rounding will differ from an unbroken run's",
          what, before, now)});
  };
  const std::int64_t ranks = std::max<std::int64_t>(std::ssize(checkpoint.ranks), 1);
  warn("count of ranks", ranks, trainer.plan().ranks);
  if (ranks == trainer.plan().ranks) {
    warn("tile", earlier.value().tile, trainer.plan().tile);
    warn("count of slabs", earlier.value().slabs, trainer.plan().slabs);
  }
  warn("device", checkpoint.platform, trainer.platform());
  notify({checkpoint.steps < steps
              ? fmt::format("resuming after step {} of {}", checkpoint.steps, steps)
              : fmt::format("the run has done its {} steps already", checkpoint.steps)});
}

}  // namespace

Run open_run(const RunConfig& config, const Notify& notify,
             const std::function<void(const Job&, const PlanSummary&)>& on_plan) {
  RunFolder folder(config, notify);
  std::optional<CheckpointInfo> checkpoint =
      config.resume ? folder.find_checkpoint() : std::nullopt;
  RunState state = checkpoint ? RunState::from(*checkpoint) : RunState();
  Job job = make_job(checkpoint ? with_ignored_class(config, state.settings) : config);
  notify(job.warnings);
  const Json settings = run_settings(config, job);
  std::optional<Tiling> earlier;
  if (checkpoint) {
    leave_diverged(folder, *checkpoint, state, settings, notify);
    notify(compare_settings(state.settings, settings));
    earlier = own_tiling(*checkpoint, config.trainer);
    job.trainer.initial_weights.clear();
  } else if (config.resume) {
    earlier = folder.find_earlier_start(settings);
    if (config.trainer.ranks) earlier.reset();  // It is rank 0's alone.
    job.trainer.initial_weights = folder.follow_replaced(job.trainer.initial_weights);
    notify({"there is no checkpoint yet, so the run starts from the beginning"});
  }
  require_same_job(job, with_evaluation(settings, config, job),
                   checkpoint ? folder.checkpoint() : job.trainer.initial_weights);
  Trainer trainer = make_trainer(job, earlier, notify);
  notify(trainer.plan().notes);
  on_plan(job, trainer.plan());
  if (checkpoint) resume(trainer, folder, *checkpoint, earlier, job.fit.steps, notify);
  state.settings = with_machine_settings(settings, job, trainer);
  return {config, std::move(folder), std::move(state), std::move(job), std::move(trainer)};
}

/// Calls a checkpoint good only if a good loss has followed it.
std::vector<std::string> advice_on_resuming(const Run& run, bool is_diverging) {
  const std::string latest = run.folder.checkpoint();
  if (latest.empty()) return {};
  const std::string good = run.folder.path() / checkpoint_name(run.state.good_step);
  const std::int64_t ranks = run.trainer.plan().ranks;
  const std::string command =
      (ranks > 1 ? fmt::format("mpirun -n {} --bind-to none ", ranks) : "") +
      "overspill train --resume --out " + run.folder.path().string();
  if (latest == good || !is_diverging) {
    return {fmt::format("the {} checkpoint is {}; go on from it {}: {}",
                        latest == good ? "last good" : "latest", latest,
                        is_diverging ? "by adding a lower --lr or a --clip-grad-norm to" : "with",
                        command)};
  }
  if (run.state.good_step == 0) {
    return {
        fmt::format("{} may have diverged, and there is no earlier one that is known not to; "
                    "start again with --overwrite and a lower --lr",
                    latest)};
  }
  const bool goes_back_unaided = RunState::from(read_checkpoint(latest)).losses.has_run_away;
  return {
      fmt::format("the last good checkpoint is {}. To go back to it, {}add a lower --lr or a "
                  "--clip-grad-norm to: {}",
                  good, goes_back_unaided ? "" : "delete the later ones, and ", command)};
}

}  // namespace overspill::training
