#include <algorithm>

#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using Indices = std::vector<std::int64_t>;

/// Each sample is the one-hot of its guess. Remembers what was read.
class Guesses final : public Samples {
 public:
  Guesses(std::vector<int> guesses, std::vector<int> labels)
      : guesses_(std::move(guesses)), labels_(std::move(labels)) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(labels_); }
  [[nodiscard]] Shape sample_shape() const override { return {4}; }
  [[nodiscard]] std::int64_t labels_per_sample() const override { return 1; }
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels) override {
    batches.emplace_back(indices.begin(), indices.end());
    for (std::size_t i = 0; i < indices.size(); ++i) {
      for (int c = 0; c < 4; ++c) data[4 * i + c] = c == guesses_[indices[i]] ? 1 : 0;
      labels[i] = labels_[indices[i]];
    }
  }

  std::vector<Indices> batches;

 private:
  std::vector<int> guesses_;
  std::vector<int> labels_;
};

Trainer identity_trainer(std::int64_t batch_size) {
  Model model;
  model.set_output(linear(model.input("x", {4}), "fc", {.outputs = 4, .bias = false}));
  Trainer trainer(model, options_for(batch_size));
  trainer.set_tensor("fc.weight", Floats{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1});
  return trainer;
}

std::vector<double> rates_of(const FitOptions& options) {
  Guesses samples({0, 1, 2}, {0, 1, 2});
  std::vector<double> rates;
  identity_trainer(2).fit(samples, options, [&](const StepReport& report) {
    rates.push_back(report.learning_rate);
    CHECK(report.step == std::ssize(rates));
    CHECK(report.epoch == (report.step + 1) / 2);
    return true;
  });
  return rates;
}

}  // namespace

TEST_CASE("schedules give PyTorch's rates") {
  CHECK(rates_of({.steps = 2, .learning_rate = 0.5}) == std::vector{0.5, 0.5});
  CHECK(relative_error(rates_of({3, 1.0, Schedule::cosine, 0.2}), std::vector{1.0, 0.8, 0.4}) <
        1e-12);
  FitOptions warmed{5, 1.0, Schedule::cosine, 0.2};
  warmed.warmup_steps = 2;
  CHECK(relative_error(rates_of(warmed), std::vector{0.5, 1.0, 1.0, 0.8, 0.4}) < 1e-12);
  CHECK(rates_of({.steps = 5,
                  .learning_rate = 1,
                  .schedule = Schedule::step,
                  .step_epochs = 1,
                  .gamma = 0.5}) == std::vector{1.0, 1.0, 0.5, 0.5, 0.25});
}

TEST_CASE("fit trains on the batches that it reads, a short last one included") {
  Guesses samples({0, 1, 2, 3, 0}, {1, 2, 3, 0, 1});
  Trainer fitted = identity_trainer(2);
  fitted.fit(samples, {.steps = 4, .learning_rate = 0.5, .shuffle = false});
  const std::vector<Indices> batches = samples.batches;
  CHECK(batches == std::vector<Indices>{{0, 1}, {2, 3}, {4}, {0, 1}});

  Trainer by_hand = identity_trainer(2);
  for (const Indices& indices : batches) {
    Batch batch{Floats(4 * indices.size()), std::vector<std::int32_t>(indices.size())};
    samples.read(indices, batch.data, batch.labels);
    by_hand.step({batch.data}, batch.labels, 0.5);
  }
  CHECK(fitted.tensor("fc.weight") == by_hand.tensor("fc.weight"));
}

TEST_CASE("a fit that is stopped goes on as if it had not been") {
  Guesses samples({0, 1, 2, 3, 0}, {1, 2, 3, 0, 1});
  const FitOptions options{30, 2.0, Schedule::cosine};
  Trainer unbroken = identity_trainer(2);
  unbroken.fit(samples, options);
  CHECK(unbroken.evaluate(samples).accuracy == 1);

  Trainer stopped = identity_trainer(2);
  stopped.fit(samples, options, [](const StepReport& report) { return report.step < 4; });
  CHECK(stopped.tensor("fc.weight") != unbroken.tensor("fc.weight"));
  stopped.fit(samples, options);
  CHECK(stopped.tensor("fc.weight") == unbroken.tensor("fc.weight"));

  Guesses others({3, 3, 2}, {0, 0, 0});
  Trainer watched = identity_trainer(2);
  watched.fit(samples, options, [&](const StepReport& report) {
    if (report.step % 3 == 0) watched.evaluate(others);
    if (report.step % 4 == 0) watched.predict({Floats(8, 7)});
    return true;
  });
  CHECK(watched.tensor("fc.weight") == unbroken.tensor("fc.weight"));
}

TEST_CASE("evaluation covers every sample and leaves absent classes out of the means") {
  Guesses samples({0, 0, 1, 1, 3}, {0, 0, 0, 1, 2});
  const Metrics metrics = identity_trainer(2).evaluate(samples);
  CHECK(metrics.samples == 5);
  CHECK(metrics.accuracy == doctest::Approx(0.6));
  CHECK(metrics.mean_class_accuracy == doctest::Approx((2.0 / 3 + 1 + 0) / 3));
  CHECK(metrics.miou == doctest::Approx((2.0 / 3 + 0.5 + 0) / 3));
  CHECK_FALSE(metrics.class_iou[3].has_value());
  CHECK(metrics.confusion ==
        std::vector<Indices>{{2, 1, 0, 0}, {0, 1, 0, 0}, {0, 0, 0, 1}, {0, 0, 0, 0}});
}

TEST_CASE("fit stops at a bad label or a loss that is not finite, and names it") {
  Guesses mislabelled({0, 0, 0}, {0, 0, 4});
  check_refused([&] { identity_trainer(2).fit(mislabelled, {.steps = 2}); },
                {"sample 2", "label 4"});
  Guesses samples({0, 0}, {0, 1});
  Trainer trainer = identity_trainer(2);
  trainer.set_tensor("fc.weight", Floats(16, INFINITY));
  check_refused<std::runtime_error>([&] { trainer.fit(samples, {.steps = 2}); }, {"nan at step 1"});
  check_refused<std::runtime_error>([&] { trainer.evaluate(samples); }, {"diverged"});
  check_refused<std::runtime_error>([&] { trainer.save_weights("never"); },
                                    {"'fc.weight'", "not finite"});
}
