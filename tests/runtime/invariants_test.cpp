// Tiled, offloaded and recomputed training is full-batch training.
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

TEST_CASE("the tile size changes rounding only, with dropout on and over several steps") {
  for (const Subject& subject : small_models(0.3)) {
    TrainerOptions options = options_for(7);
    options.momentum = 0.9;
    options.last_batch_size = 4;
    for (options.seed = 0; options.seed < 3; ++options.seed) {
      options.tile.reset();
      const Weights start = train(subject.model, options, 0);
      const Weights untiled = difference(train(subject.model, options, 3), start);
      for (const int tile : {1, 3}) {
        options.tile = tile;
        INFO(subject.name, " in tiles of ", tile, ", seed ", options.seed);
        check_each_tensor(difference(train(subject.model, options, 3), start), untiled, 1e-5);
      }
    }
  }
}

TEST_CASE("the weights are bit-identical under every budget, strategy and link") {
  std::vector<Subject> subjects = small_models(0.3, 10);  // Large enough to be worth recomputing.
  subjects.push_back({"dgcnn-seg", builtin_model("dgcnn-seg", {{24, 9}, 3, 0.5, 4})});
  for (const Subject& subject : subjects) {
    TrainerOptions options = options_for(7);
    options.optimizer = Optimizer::adamw;
    options.weight_decay = 0.1;
    options.tile = 2;
    options.last_batch_size = 3;
    const PlanSummary roomy = plan(subject.model, options);
    CHECK(roomy.device_bytes == roomy.in_core_bytes);
    CHECK(roomy.recomputed_tasks == 0);
    const Weights in_core = train(subject.model, options, 3);

    std::size_t recomputed = 0;
    for (const Strategy strategy : {Strategy::automatic, Strategy::offload, Strategy::recompute}) {
      for (const std::size_t thirds : {0, 1}) {
        options.strategy = strategy;
        options.device_memory = roomy.minimum_device_bytes +
                                (roomy.in_core_bytes - roomy.minimum_device_bytes) * thirds / 3;
        // Late copies: a missing wait would read stale bytes.
        options.link_bandwidth = thirds == 1 ? std::optional(200e6) : std::nullopt;
        const PlanSummary tight = plan(subject.model, options);
        INFO(subject.name, " in ", *options.device_memory, " bytes");
        CHECK(tight.download_bytes > roomy.download_bytes);
        recomputed += tight.recomputed_tasks;
        CHECK(train(subject.model, options, 3) == in_core);
      }
    }
    CHECK(recomputed > 0);
  }
}

TEST_CASE("BatchNorm uses the whole batch, and moves its running statistics once a step") {
  Model model;
  model.set_output(batch_norm(model.input("x", {2}), "norm"));
  TrainerOptions options = options_for(4);
  options.tile = 1;
  options.strategy = Strategy::recompute;
  options.device_memory = plan(model, options).minimum_device_bytes;
  Trainer trainer(model, options);
  const Floats x{1, 0, 1, 0, 5, 0, 5, 0};  // The first channel normalises to -1, -1, 1 and 1.
  const std::vector<std::int32_t> labels{1, 1, 0, 0};
  CHECK(trainer.step({x}, labels, 0) == doctest::Approx(std::log(1 + std::exp(-1))).epsilon(1e-5));
  CHECK(relative_error(trainer.tensor("norm.running_mean"), Floats{0.3F, 0}) < 1e-6);
  const Floats variance{0.9F + 1.6F / 3, 0.9F};
  CHECK(relative_error(trainer.tensor("norm.running_var"), variance) < 1e-6);
  CHECK(relative_error(trainer.predict({Floats{2.3F, 0}}), Floats{2 / std::sqrt(variance[0]), 0}) <
        1e-5);
}

TEST_CASE("dropout draws anew for each step and seed, and not at all in evaluation") {
  const Model model = small_cnn(0.5).model;
  const Batch batch = random_batch(model, 4, 1);
  Trainer trainer(model, options_for(4));
  const double first = trainer.step({batch.data}, batch.labels, 0);
  CHECK(trainer.step({batch.data}, batch.labels, 0) != first);

  TrainerOptions reseeded = options_for(4);
  reseeded.seed = 1;
  Trainer other(model, reseeded);
  CHECK(other.tensor("stem.weight") != trainer.tensor("stem.weight"));
  for (const auto& [name, values] : weights_of(trainer, model)) other.set_tensor(name, values);
  CHECK(other.predict({batch.data}) == trainer.predict({batch.data}));
  CHECK(other.step({batch.data}, batch.labels, 0) != first);
}

TEST_CASE("a model that fits moves only its batch and its loss") {
  for (const Subject& subject : small_models(0.3)) {
    TrainerOptions options = options_for(7);
    options.momentum = 0.9;
    options.device_memory = plan(subject.model, options).in_core_bytes;
    const PlanSummary exact = plan(subject.model, options);
    const Batch batch = random_batch(subject.model, 7, 0);
    CHECK(exact.tile == 7);
    CHECK(exact.recomputed_tasks == 0);
    CHECK(exact.upload_bytes == 4 * (batch.data.size() + batch.labels.size()));
    CHECK(exact.download_bytes == 4);
  }
}
