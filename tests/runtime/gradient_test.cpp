#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

/// Compares each tensor's gradient, found by a tiled step, with finite differences of the loss.
void check_gradients(const Subject& subject, bool has_dropout) {
  constexpr float kNudge = 1e-3F;
  constexpr std::size_t kProbes = 4;
  TrainerOptions options = options_for(5);
  options.tile = 2;
  options.label_smoothing = 0.1;
  const Batch batch = random_batch(subject.model, 5, 1);
  Trainer trainer(subject.model, options);
  vary_norm_scales(trainer, subject.model);
  const Weights start = weights_of(trainer, subject.model);
  const double loss = trainer.step({batch.data}, batch.labels, 1);
  const Weights stepped = weights_of(trainer, subject.model);

  const auto loss_at = [&](const Weights& weights) {
    if (has_dropout) trainer = Trainer(subject.model, options);  // For the first step's mask.
    for (const auto& [name, values] : weights) trainer.set_tensor(name, values);
    return trainer.step({batch.data}, batch.labels, 0);
  };
  for (const auto& entry : start) {
    const std::string& name = entry.first;
    if (name.find("running") != std::string::npos) continue;
    for (std::size_t probe = 0; probe < (has_dropout ? 1 : kProbes); ++probe) {
      const std::size_t i = (probe * 37 + 1) % entry.second.size();
      const auto slope = [&](float nudge) {
        Weights moved = start;
        moved[name][i] += nudge;
        return (loss_at(moved) - loss) / nudge;
      };
      const double gradient = entry.second[i] - stepped.at(name)[i];
      const double above = slope(kNudge) - gradient;
      const double below = slope(-kNudge) - gradient;
      INFO(subject.name, " ", name, "[", i, "]");
      // A ReLU or a maximum may change sides within one nudge; the other side then tells.
      // A float loss near 2 is exact to 2e-7, which leaves a slope exact to a few 1e-4.
      CHECK(std::min({std::abs(above), std::abs(below), std::abs(above + below) / 2}) <
            5e-4 + 0.02 * std::abs(gradient));
    }
  }
}

}  // namespace

TEST_CASE("gradients match finite differences") {
  for (const Subject& subject : small_models(0)) check_gradients(subject, false);
}

TEST_CASE("gradients match finite differences through dropout") {
  for (const Subject& subject : small_models(0.3)) check_gradients(subject, true);
}

TEST_CASE("a weight over 32 MiB trains in row slices, in less memory than it takes") {
  constexpr std::int64_t kInputs = 8200;
  constexpr std::int64_t kOutputs = 2050;
  Model model;
  model.set_output(linear(model.input("x", {kInputs}), "wide", {.outputs = kOutputs}));
  TrainerOptions options = options_for(1);
  options.device_memory = plan(model, options).minimum_device_bytes;
  CHECK(*options.device_memory < kInputs * kOutputs * sizeof(float));

  Trainer trainer(model, options);
  trainer.set_tensor("wide.weight", Floats(kInputs * kOutputs, 0));
  trainer.set_tensor("wide.bias", Floats(kOutputs, 0));
  const Floats x = random_floats(kInputs, 1);
  const std::vector<std::int32_t> label{2000};
  CHECK(trainer.step({x}, label, 1) == doctest::Approx(std::log(kOutputs)));
  Floats expected;
  for (int row = 0; row < kOutputs; ++row) {
    for (const float value : x)
      expected.push_back(value * ((row == 2000 ? 1.0F : 0.0F) - 1.0F / kOutputs));
  }
  CHECK(relative_error(trainer.tensor("wide.weight"), expected) < 1e-5);
}
