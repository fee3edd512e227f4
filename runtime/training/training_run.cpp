#include "training/training_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "io/data_set.hpp"
#include "training/run_logs.hpp"

namespace overspill::training {
namespace {

class TrainingRun {
 public:
  /// The folder must have begun.
  TrainingRun(Run& run, const RunHooks& hooks) : run_(run), hooks_(hooks) {
    if (!writes_) return;
    logs_.emplace(run.folder.path(), state_.last.step, state_.evaluated_step);
    if (!job_.data.test) return;
    test_data_ = fmt::format("{:016x}", job_.data.test->fingerprint());
    best_ = run.folder.find_best(test_data_);
  }

  RunResult train() {
    try {
      fit();
    } catch (const std::invalid_argument&) {
      save();  // A bad sample stops the run between steps, where all is well with the weights.
      throw;
    }
    try {
      if (job_.data.test && !hooks_.should_stop()) evaluate();
    } catch (const std::exception&) {
      save();
      throw;
    }
    save();
    return {median(step_seconds_), metrics_, best_};
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::optional<double> median(std::vector<float> values) {
    if (values.empty()) return std::nullopt;
    std::sort(values.begin(), values.end());
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
  }

  void fit() {
    if (state_.last.step >= job_.fit.steps) return;
    evaluate_between_epochs();  // A stop may have cut it short.
    const auto on_step = hooks_.watch_steps();
    bool warm = false;
    // The time since the last step that was not the next one's.
    std::chrono::duration<double> aside{};
    run_.trainer.fit(*job_.data.train, job_.fit, [&](StepReport report) {
      report.seconds -= aside.count();
      if (std::exchange(warm, true)) step_seconds_.push_back(static_cast<float>(report.seconds));
      watch_loss(report);
      if (report.overflowed)
        hooks_.notify(
            {fmt::format("step {} overflowed at a loss scale of {}, so it makes no update",
                         report.step, report.loss_scale)});
      if (logs_) logs_->add_step(report);
      state_.last = report;
      metrics_.reset();
      const Clock::time_point start = Clock::now();
      on_step(report);
      if (hooks_.should_stop() || report.step == job_.fit.steps) return false;
      const bool is_due =
          (run_.config.checkpoint_steps && report.step % *run_.config.checkpoint_steps == 0) ||
          start - saved_at_ >= std::chrono::duration<double>(60 * run_.config.checkpoint_minutes);
      evaluate_between_epochs();
      if (is_due) save();
      aside = Clock::now() - start;
      return !hooks_.should_stop();
    });
  }

  void evaluate_between_epochs() {
    const std::int64_t step = state_.last.step;
    const std::int64_t period = run_.config.eval_epochs * job_.steps_per_epoch;
    if (!job_.data.test || period == 0 || step % period != 0 || step == state_.evaluated_step)
      return;
    try {
      evaluate();
    } catch (const std::system_error&) {
      throw;
    } catch (const io::ChangedData&) {
      throw;
    } catch (const std::exception& failure) {  // It must not cost the rest of the training.
      if (dynamic_cast<const devices::FromOtherRank*>(&failure) != nullptr) throw;
      hooks_.notify(
          {fmt::format("epoch {} cannot be evaluated: {}", state_.last.epoch, failure.what())});
    }
    if (metrics_) hooks_.on_evaluation(state_.last.epoch, *metrics_, best_ && best_->step == step);
  }

  void evaluate() {
    if (!has_test_labels_) return;
    Samples& test = *job_.data.test;
    const auto on_batch = hooks_.watch_test();
    const Metrics metrics = run_.trainer.evaluate(test, [&](std::int64_t done) {
      on_batch(done);
      return !hooks_.should_stop();
    });
    if (metrics.samples < test.size()) return;
    has_test_labels_ = counts_a_label(metrics);
    if (!has_test_labels_)
      return hooks_.notify(
          {"warning: every test label is the ignored one, so nothing is evaluated"});
    metrics_ = metrics;
    const Best own{state_.last.step,
                   test.labels_per_sample() > 1 ? metrics.miou : metrics.accuracy};
    if (!best_ || own.score > best_->score) {
      if (writes_) run_.folder.save_best(run_.trainer, own, test_data_);
      best_ = own;
    }
    if (logs_ && state_.evaluated_step != own.step) logs_->add_evaluation(state_.last, metrics);
    state_.evaluated_step = own.step;
  }

  void watch_loss(const StepReport& report) {
    const bool had_run_away = state_.losses.has_run_away;
    if (state_.losses.add(report.loss)) state_.good_step = saved_step_;
    if (state_.losses.has_run_away == had_run_away) return;
    if (had_run_away)
      return hooks_.notify({fmt::format("the loss is back, at step {}", report.step)});
    std::string warning =
        fmt::format("warning: the loss is {:.3g} at step {}, over 100 times its start", report.loss,
                    report.step);
    if (state_.good_step != 0)
      warning +=
          fmt::format("; the checkpoint of step {} is kept until it is back", state_.good_step);
    hooks_.notify({warning});
  }

  void save() {
    if (state_.last.step == 0 || !logs_) return;
    const std::string note = state_.note();
    if (note != saved_note_ || saved_step_ != state_.last.step) {
      logs_->flush_to_disk();
      run_.folder.save_checkpoint(run_.trainer, state_);
    }
    run_.folder.save_latest(run_.trainer);
    saved_note_ = note;
    saved_step_ = state_.last.step;
    saved_at_ = Clock::now();
  }

  Run& run_;
  const RunHooks& hooks_;
  const Job& job_ = run_.job;
  RunState& state_ = run_.state;
  bool writes_ = leads(job_.trainer);
  std::optional<RunLogs> logs_;
  std::string test_data_;  ///< Its fingerprint.
  std::optional<Best> best_;
  std::string saved_note_ = state_.note();
  std::int64_t saved_step_ = state_.last.step;
  Clock::time_point saved_at_ = Clock::now();
  bool has_test_labels_ = true;
  std::vector<float> step_seconds_;
  std::optional<Metrics> metrics_;  ///< Of the weights as they are.
};

}  // namespace

RunResult train_run(Run& run, const RunHooks& hooks) try {
  if (leads(run.job.trainer)) run.folder.begin(run.state.settings);
  return TrainingRun(run, hooks).train();
} catch (const std::exception& failure) {
  const bool blames_rate =
      std::string_view(failure.what()).find("learning rate") != std::string::npos;
  hooks.notify(advice_on_resuming(run, run.state.losses.has_run_away || blames_rate));
  throw;
}

bool counts_a_label(const Metrics& metrics) {
  return std::any_of(metrics.class_iou.begin(), metrics.class_iou.end(),
                     [](const std::optional<double>& iou) { return iou.has_value(); });
}

}  // namespace overspill::training
