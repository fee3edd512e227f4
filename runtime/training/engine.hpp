#pragma once

#include <span>

#include "execution/executor.hpp"
#include "overspill/trainer.hpp"
#include "training/shares.hpp"
#include "training/state_dict.hpp"
#include "training/step_plans.hpp"

namespace overspill::training {

/// What stands behind a Trainer. A batch is written into one of two banks of the host arena and
/// then run; another thread may fill the other bank meanwhile.
class Engine {
 public:
  Engine(const Model& model, const TrainerOptions& options, devices::Selection selection);

  /// Their batch sizes are this rank's.
  [[nodiscard]] const TrainerOptions& options() const { return options_; }
  [[nodiscard]] const Shares& shares() const { return shares_; }
  /// As in `CheckpointInfo`.
  [[nodiscard]] const std::vector<std::array<Index, 2>>& tilings() const { return tilings_; }
  [[nodiscard]] const PlanSummary& summary() const { return summary_; }
  [[nodiscard]] const devices::Description& device() const {
    return selection_.device->description();
  }
  [[nodiscard]] const ir::Graph& graph() const { return plans_->graph(); }
  /// What the loss reads. Throws std::invalid_argument if the caller computes the loss.
  [[nodiscard]] const ir::Type& output() const;
  [[nodiscard]] std::int64_t steps_done() const { return steps_done_; }
  void set_progress(std::int64_t steps, const LossScale& scale) {
    steps_done_ = steps;
    loss_scale_ = scale;
  }
  [[nodiscard]] const LossScale& loss_scale() const { return loss_scale_; }
  [[nodiscard]] bool scales_loss() const {
    return passes::scales_loss(graph(), options_.precision);
  }

  /// Takes the banks from their last user, by calling the `give_up` that it left.
  void claim_banks(std::function<void()> give_up = {});
  /// The slots of a full batch.
  [[nodiscard]] std::span<std::byte> input_slot(int bank, std::size_t input) const;
  [[nodiscard]] std::span<std::int32_t> label_slot(int bank) const;
  /// As `Trainer::output` and `Trainer::output_gradient`.
  [[nodiscard]] std::span<std::byte> output_slot(std::size_t output) const;
  [[nodiscard]] std::span<std::byte> output_gradient_slot(std::size_t output) const;

  /// Checks a bank's first labels, and turns the ignored ones into -1. `numbers` is as for
  /// `check_range`. Another thread may run the other bank meanwhile.
  void check_labels(int bank, Index samples, std::span<const std::int64_t> numbers = {}) const;

  /// Plans a batch size now, so that no later step can fail for want of memory.
  void prepare(Index samples) { plans_->training(samples); }
  /// As `Trainer::switch_model`.
  void switch_model(const Model& model, Index batch_size);
  /// The hyperparameters of the options.
  [[nodiscard]] ParameterGroup group_at(double learning_rate) const {
    return {learning_rate, options_.momentum, options_.weight_decay};
  }
  /// Samples at the start of a bank.
  struct Batch {
    int bank = 0;
    Index samples = 0;
    bool announced = false;  ///< It is what the step before was told would come next.
    bool is_idle = false;    ///< As in `ops::Share`.
  };
  /// Steps on a batch whose labels are checked, and returns the loss. `next` is called while the
  /// step runs, and may wait for the following batch.
  double train(const Batch& batch, const std::vector<ParameterGroup>& groups,
               const std::function<std::optional<Batch>()>& next = {});
  /// As `Trainer::step_with`.
  double train_with(const Batch& batch, const std::vector<ParameterGroup>& groups,
                    const std::function<double()>& loss);
  /// The logits of the first `samples` of a bank, valid until the next run. `first_sample` is
  /// their place among those of all ranks.
  std::span<const float> infer(int bank, Index samples, Index first_sample = 0);

  /// Valid until the next run.
  StateDict& state();

  void start_profile(std::int64_t steps, std::int64_t skipped);
  Profile finish_profile();

 private:
  [[nodiscard]] double label_weight(const Batch& batch) const;
  /// Replaces the arenas by ones that also hold `needed`, or else leaves them as they were.
  void grow_arenas(const ArenaSizes& needed);
  /// Runs a step to its end or to its yield.
  void start_step(const Batch& batch, const std::vector<ParameterGroup>& groups,
                  const std::function<std::optional<Batch>()>& next);
  /// Counts the step if its loss is finite, and returns the loss.
  double count_step(double loss);
  void write_constants();

  struct Variant {
    std::weak_ptr<ir::Graph> model;
    Index batch_size;
    std::shared_ptr<StepPlans> plans;
  };

  Shares shares_;
  TrainerOptions options_;
  devices::Selection selection_;
  std::shared_ptr<StepPlans> first_plans_;  ///< Their graph describes the state.
  std::shared_ptr<StepPlans> plans_;
  std::vector<Variant> variants_;
  execution::Executor executor_;
  StateDict state_;
  PlanSummary summary_;  ///< Of the latest plans for the first batch's shape, with today's arenas.
  std::vector<std::array<Index, 2>> tilings_;
  std::int64_t steps_done_ = 0;
  LossScale loss_scale_;
  std::uint64_t inferences_ = 0;  ///< Since the last step.
  Index last_samples_ = 0;  ///< Of the step whose outputs are in their slots, if there is one.
  std::function<void()> give_up_banks_;
  std::optional<execution::Recorder> recorder_;
  std::int64_t recorded_after_ = 0;  ///< A count of steps.
};

/// Throws std::invalid_argument, naming `what`, unless `place` is below `count`.
void require_place(const char* what, std::size_t place, std::size_t count);

/// Throws unless all `values`, of which each sample has `per_sample`, lie in [0, limit) or are
/// `ignored`. `numbers` names the samples; if it is empty, their places do.
void check_range(const std::string& what, std::span<const std::int32_t> values, Index per_sample,
                 Index limit, std::span<const std::int64_t> numbers = {},
                 std::optional<std::int32_t> ignored = {});

}  // namespace overspill::training
