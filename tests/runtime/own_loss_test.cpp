// A trainer whose caller computes the loss, and steps whose loss is not finite.
#include "support/files.hpp"
#include "support/two_heads.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

Model trainable_two_heads(int rows, double dropout_chance, bool has_loss) {
  return parse_model(
      two_heads::for_trainer(two_heads::description(rows, dropout_chance), has_loss).dump());
}

/// The logits' mean cross-entropy, as a caller of `step_with` would compute it.
double cross_entropy_on_host(Trainer& trainer, const std::vector<std::int32_t>& labels) {
  using two_heads::kClasses;
  Floats values = two_heads::read(trainer.output(0));
  const auto count = static_cast<double>(labels.size());
  double loss = 0;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    float* logits = &values[row * kClasses];
    double sum = 0;
    for (int c = 0; c < kClasses; ++c) sum += std::exp(static_cast<double>(logits[c]));
    loss += (std::log(sum) - logits[labels[row]]) / count;
    for (int c = 0; c < kClasses; ++c)
      logits[c] = (std::exp(static_cast<double>(logits[c])) / sum - (c == labels[row])) / count;
  }
  two_heads::write(trainer.output_gradient(0), values);
  std::ranges::fill(trainer.output_gradient(1), std::byte{0});
  return loss;
}

double step_on_any_loss(Trainer& trainer, const Floats& x, double loss = 1) {
  return trainer.step_with({x}, {{.learning_rate = 0.01}}, [&] {
    two_heads::write_output_gradients(trainer);
    return loss;
  });
}

/// The weights, the moments, the running statistics and their counters, and the count of steps.
std::string whole_state(Trainer& trainer) {
  const Scratch folder;
  trainer.save_checkpoint(folder / "state");
  return read_file(folder / "state");
}

}  // namespace

TEST_CASE("step_with trains as a loss inside the plan does") {
  const Model inside = trainable_two_heads(5, 0.3, true);
  const Model outside = trainable_two_heads(5, 0.3, false);
  TrainerOptions options = two_heads::options_at(outside, 7, 2);
  options.momentum = 0.9;
  options.last_batch_size = 4;
  SUBCASE("as it is") {}
  SUBCASE("with clipping") { options.clip_gradient_norm = 0.05; }
  Trainer plain(inside, options);
  Trainer own(outside, options);
  const Weights start = weights_of(plain, inside);
  check_refused([&] { static_cast<void>(own.output(0)); }, {"no step has given outputs"});
  for (const int samples : {7, 7, 4}) {
    const Batch batch = random_batch(inside, samples, own.steps_done());
    const std::vector<ParameterGroup> groups{{0.5, 0.9}};
    const double loss = plain.step({batch.data}, batch.labels, groups);
    CHECK(own.step_with({batch.data}, groups, [&] {
      return cross_entropy_on_host(own, batch.labels);
    }) == doctest::Approx(loss).epsilon(1e-5));
    for (const std::size_t output : {0, 1, 2}) {
      CHECK(relative_error(two_heads::read(own.output(output)),
                           two_heads::read(plain.output(output))) < 1e-5);
    }
    CHECK(own.output(0).size() == batch.labels.size() * two_heads::kClasses * sizeof(float));
    CHECK(plain.output_gradient(0).empty());
    CHECK(relative_error(own.predict({batch.data}), plain.predict({batch.data})) < 1e-5);
  }
  CHECK(own.steps_done() == 3);
  CHECK(own.tensor("norm.num_batches_tracked") == Floats{3});
  check_each_tensor(difference(weights_of(own, outside), start),
                    difference(weights_of(plain, inside), start), 1e-5);

  const Batch batch = random_batch(inside, 7, 0);
  check_refused([&] { own.step({batch.data}, batch.labels, 0.1); }, {"use step_with"});
  check_refused([&] { step_on_any_loss(plain, batch.data); }, {"a loss of its own"});
}

TEST_CASE("step_with gives bit-identical weights under every budget and strategy") {
  const Model model = trainable_two_heads(200, 0.3, false);
  const auto trained = [&](std::size_t eighths, Strategy strategy) {
    TrainerOptions options = two_heads::options_at(model, 7, eighths);
    options.optimizer = Optimizer::adam;
    options.strategy = strategy;
    options.link_bandwidth = 200e6;
    Trainer trainer(model, options);
    for (unsigned step = 0; step < 2; ++step)
      step_on_any_loss(trainer, random_floats(7 * 200 * two_heads::kChannels, step));
    return weights_of(trainer, model);
  };
  const Weights in_core = trained(8, Strategy::automatic);
  for (const Strategy strategy : {Strategy::automatic, Strategy::offload, Strategy::recompute}) {
    for (const std::size_t eighths : {0, 3}) CHECK(trained(eighths, strategy) == in_core);
  }
}

TEST_CASE("a caller's loss that throws or is not finite changes nothing") {
  const Model model = trainable_two_heads(20, 0.3, false);
  const Floats x = random_floats(7 * 20 * two_heads::kChannels, 1);
  for (const std::size_t eighths : {0, 8}) {
    TrainerOptions options = two_heads::options_at(model, 7, eighths);
    options.optimizer = Optimizer::adam;
    Trainer unbroken(model, options);
    Trainer trainer(model, options);
    step_on_any_loss(unbroken, x);
    step_on_any_loss(trainer, x);
    CHECK(std::isnan(step_on_any_loss(trainer, x, NAN)));
    CHECK(step_on_any_loss(trainer, x, -INFINITY) == -INFINITY);
    const std::vector<std::function<void()>> misuses{
        [&] { static_cast<void>(trainer.tensor("lift.weight")); }, [&] { trainer.predict({x}); },
        [&] { step_on_any_loss(trainer, x); }, [&] { trainer.switch_model(model, 3); }};
    for (const auto& misuse : misuses) {
      check_refused([&] { trainer.step_with({x}, {{0.01}}, [&] { return misuse(), 1.0; }); },
                    {"inside a step"});
    }
    CHECK(trainer.steps_done() == 1);
    step_on_any_loss(unbroken, x);
    step_on_any_loss(trainer, x);
    CHECK((whole_state(trainer) == whole_state(unbroken)));
  }
}

TEST_CASE("a step whose own loss is not finite changes nothing, and does not count") {
  nlohmann::json plain = two_heads::for_trainer(two_heads::description(5, 0.3), true);
  plain.erase("outputs");
  plain["nodes"].erase(6);
  nlohmann::json reading = plain;  // Its step reads the running statistics that it updates.
  reading["nodes"][3] = reading["nodes"][1];
  reading["nodes"][3]["inputs"][0] = 11;
  reading["nodes"][3]["attributes"]["measured"] = false;
  for (const Model& model : {parse_model(plain.dump()), parse_model(reading.dump())}) {
    const Batch batch = random_batch(model, 6, 1);
    for (int variant = 0; variant < 4; ++variant) {
      CAPTURE(variant);
      TrainerOptions options = two_heads::options_at(model, 6, variant % 2 == 0 ? 8 : 1);
      options.optimizer = variant < 2 ? Optimizer::adamw : Optimizer::sgd;
      options.momentum = 0.9;
      options.weight_decay = 0.1;
      if (variant == 1) options.clip_gradient_norm = 0.1;
      Floats spoilt = batch.data;
      // Only the last tile or group sees it, so no update may come before that one's loss.
      std::fill(spoilt.end() - spoilt.size() / 6, spoilt.end(), NAN);
      if (variant == 3) options.batch_norm_group = 2;
      Trainer unbroken(model, options);
      Trainer trainer(model, options);
      for (int step = 0; step < 2; ++step) {
        unbroken.step({batch.data}, batch.labels, 0.1);
        trainer.step({batch.data}, batch.labels, 0.1);
        CHECK_FALSE(std::isfinite(trainer.step({spoilt}, batch.labels, 0.1)));
      }
      CHECK(trainer.steps_done() == 2);
      CHECK((whole_state(trainer) == whole_state(unbroken)));
    }
  }
}
