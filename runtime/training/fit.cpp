#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <numbers>
#include <utility>

#include "io/sampling.hpp"
#include "training/agreement.hpp"
#include "training/feeder.hpp"

namespace overspill {
namespace {

using ir::Index;

// Dropout's keys derive from the seed and a step number, so these stay far from any step.
constexpr std::uint64_t kShuffleStream = 1ULL << 62U;
constexpr std::uint64_t kAugmentStream = kShuffleStream + 1;

/// `step` and `epoch` count from 0.
double learning_rate(const FitOptions& options, Index step, Index epoch) {
  const Index warmup = options.warmup_steps;
  if (step < warmup)
    return options.learning_rate * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (options.schedule == Schedule::step) {
    const Index decays = epoch / options.step_epochs;
    return options.learning_rate * std::pow(options.gamma, decays);
  }
  if (options.schedule == Schedule::constant) return options.learning_rate;
  const double progress =
      static_cast<double>(step - warmup) / static_cast<double>(options.steps - warmup);
  return std::lerp(options.min_learning_rate, options.learning_rate,
                   (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace

void Trainer::fit(Samples& samples, const FitOptions& options,
                  const std::function<bool(const StepReport&)>& on_step) {
  if (options.step_epochs < 1) throw std::invalid_argument("step_epochs must be at least 1");
  if (options.warmup_steps < 0) throw std::invalid_argument("warmup_steps must be 0 or more");
  training::Feeder feeder(*engine_, samples, options.augmentation);
  const std::uint64_t seed = engine_->options().seed;
  const Index batch_size = engine_->shares().batch();
  io::BatchOrder order(
      samples.size(), batch_size, options.drop_last,
      options.shuffle ? std::optional(kernels::derive_key(seed, kShuffleStream)) : std::nullopt);
  const Index remainder = engine_->shares().of(samples.size() % batch_size).size();
  if (remainder > 0 && !options.drop_last && options.steps >= order.steps_per_epoch()) {
    engine_->prepare(remainder);
  }
  const auto request = [&](Index step) {
    if (step >= options.steps) return;
    feeder.request(order.batch(step),
                   kernels::derive_key(kernels::derive_key(seed, kAugmentStream), step));
  };

  auto last_end = std::chrono::steady_clock::now();
  request(engine_->steps_done());
  for (Index step = engine_->steps_done(); step < options.steps; ++step) {
    training::Feeder::Batch batch;
    training::fail_together(training::team_of(engine_->options()), [&] { batch = feeder.take(); });
    request(step + 1);
    const Index epoch = step / order.steps_per_epoch();
    const double rate = learning_rate(options, step, epoch);
    const LossScale before = loss_scale();
    const double loss =
        engine_->train(batch, {engine_->group_at(rate)}, [&] { return feeder.peek(); });
    if (!std::isfinite(loss)) {
      throw std::runtime_error(fmt::format(
          "the loss is {} at step {}; try a lower learning rate{}", std::abs(loss), step + 1,
          engine_->scales_loss() ? ", or bf16, since fp16 ends at 65504" : ""));
    }
    const auto end = std::chrono::steady_clock::now();
    const std::chrono::duration<double> took = end - std::exchange(last_end, end);
    if (on_step && !on_step({step + 1, epoch + 1, loss, rate, took.count(),
                             engine_->scales_loss() ? before.scale : 0,
                             loss_scale().skipped_steps > before.skipped_steps}))
      return;
  }
}

}  // namespace overspill
