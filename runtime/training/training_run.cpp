#include "training_run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "console.hpp"
#include "io/data_set.hpp"
#include "metrics_report.hpp"

namespace overspill::cli {

TrainingRun::TrainingRun(const Arguments& arguments, const Job& job, Trainer& trainer,
                         RunFolder& folder, RunState& state)
    : arguments_(arguments),
      job_(job),
      trainer_(trainer),
      folder_(folder),
      state_(state),
      logs_(folder.path(), state_.last.step, state_.evaluated_step),
      saved_note_(state_.note()) {
  if (!job.data.test) return;
  test_data_ = fmt::format("{:016x}", job.data.test->fingerprint());
  best_ = folder.find_best(test_data_);
}

void TrainingRun::run(const std::function<void(std::int64_t)>& after_step) {
  try {
    fit(after_step);
  } catch (const std::invalid_argument&) {
    save();  // A bad sample stops the run between steps, where all is well with the weights.
    throw;
  }
  try {
    if (job_.data.test && caught_signal() == 0) evaluate();
  } catch (const std::exception&) {
    save();
    throw;
  }
  save();
}

void TrainingRun::fit(const std::function<void(std::int64_t)>& after_step) {
  if (state_.last.step >= job_.fit.steps) return;
  evaluate_between_epochs();  // A signal may have cut it short.
  Progress progress(job_.fit.steps, "steps", state_.last.step);
  bool warm = false;
  std::chrono::duration<double>
      aside{};  // The time since the last step that was not the next one's.
  trainer_.fit(*job_.data.train, job_.fit, [&](StepReport report) {
    report.seconds -= aside.count();
    if (std::exchange(warm, true)) step_seconds_.push_back(static_cast<float>(report.seconds));
    watch(report);
    logs_.add_step(report);
    state_.last = report;
    metrics_.reset();
    progress.update(report.step, fmt::format("epoch {}/{}  loss {:.4f}  lr {:.2g}", report.epoch,
                                             job_.epochs, report.loss, report.learning_rate));
    const Clock::time_point start = Clock::now();
    after_step(report.step);
    if (caught_signal() != 0 || report.step == job_.fit.steps) return false;
    const bool is_due =
        (arguments_.checkpoint_steps && report.step % *arguments_.checkpoint_steps == 0) ||
        start - saved_at_ >= std::chrono::duration<double>(60 * arguments_.checkpoint_minutes);
    evaluate_between_epochs();
    if (is_due) save();
    aside = Clock::now() - start;
    return caught_signal() == 0;
  });
}

void TrainingRun::evaluate_between_epochs() {
  const std::int64_t step = state_.last.step;
  const std::int64_t period = arguments_.eval_epochs * job_.steps_per_epoch;
  if (!job_.data.test || period == 0 || step % period != 0 || step == state_.evaluated_step) return;
  try {
    evaluate();
  } catch (const std::system_error&) {
    throw;
  } catch (const io::ChangedData&) {
    throw;
  } catch (const std::exception& failure) {  // It must not cost the rest of the training.
    tell({fmt::format("epoch {} cannot be evaluated: {}", state_.last.epoch, failure.what())});
  }
  if (!metrics_) return;
  tell({fmt::format("epoch {}: {}{}", state_.last.epoch, metrics_line(*metrics_),
                    best_ && best_->step == step ? " (the best so far)" : "")});
}

void TrainingRun::evaluate() {
  if (!has_test_labels_) return;
  Samples& test = *job_.data.test;
  Progress progress(test.size(), "samples", 0, Progress::Manner::if_slow);
  const Metrics metrics = trainer_.evaluate(test, [&](std::int64_t done) {
    progress.update(done, "testing");
    return caught_signal() == 0;
  });
  if (metrics.samples < test.size()) return;
  has_test_labels_ = counts_a_label(metrics);
  if (!has_test_labels_)
    return tell({"warning: every test label is the ignored one, so nothing is evaluated"});
  metrics_ = metrics;
  const Best own{state_.last.step, test.labels_per_sample() > 1 ? metrics.miou : metrics.accuracy};
  if (!best_ || own.score > best_->score) {
    folder_.save_best(trainer_, own, test_data_);
    best_ = own;
  }
  if (state_.evaluated_step != own.step) logs_.add_evaluation(state_.last, metrics);
  state_.evaluated_step = own.step;
}

void TrainingRun::watch(const StepReport& report) {
  const bool had_run_away = state_.losses.has_run_away;
  if (state_.losses.add(report.loss)) state_.good_step = saved_step_;
  if (state_.losses.has_run_away == had_run_away) return;
  tell({had_run_away
            ? fmt::format("the loss is back, at step {}", report.step)
            : fmt::format("warning: the loss is {:.3g} at step {}, over 100 times its start{}",
                          report.loss, report.step,
                          state_.good_step == 0
                              ? ""
                              : fmt::format("; the checkpoint of step {} is kept until it is back",
                                            state_.good_step))});
}

void TrainingRun::save() {
  if (state_.last.step == 0) return;
  const std::string note = state_.note();
  if (note != saved_note_ || saved_step_ != state_.last.step) {
    logs_.flush_to_disk();
    folder_.save_checkpoint(trainer_, state_);
  }
  folder_.save_latest(trainer_);
  saved_note_ = note;
  saved_step_ = state_.last.step;
  saved_at_ = Clock::now();
}

void TrainingRun::describe(Outcome& outcome) const {
  outcome.steps = state_.last.step;
  outcome.loss = state_.last.loss;
  outcome.metrics = metrics_;
  outcome.best = best_;
  std::vector<float> seconds = step_seconds_;
  std::sort(seconds.begin(), seconds.end());
  if (!seconds.empty())
    outcome.step_seconds = (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
}

}  // namespace overspill::cli
