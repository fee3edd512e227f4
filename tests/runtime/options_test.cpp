// Freezing, BatchNorm groups, clipping, class weights and the ignored label.
#include <numeric>

#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

/// What one step of plain SGD at a rate of 1 takes from each tensor.
Weights step_change(const Model& model, const TrainerOptions& options, const Batch& batch) {
  Trainer trainer(model, options);
  vary_norm_scales(trainer, model);
  const Weights before = weights_of(trainer, model);
  trainer.step({batch.data}, batch.labels, 1);
  return difference(before, weights_of(trainer, model));
}

bool is_statistic(const std::string& name) { return name.find("running") != std::string::npos; }

Weights gradients_in(Weights change) {
  std::erase_if(change, [](const auto& tensor) { return is_statistic(tensor.first); });
  return change;
}

Batch part_of(const Batch& batch, std::int64_t samples, std::int64_t first, std::int64_t count) {
  const auto rows = [&](const auto& all) {
    const auto begin = all.begin() + std::ssize(all) / samples * first;
    return std::vector(begin, begin + std::ssize(all) / samples * count);
  };
  return {rows(batch.data), rows(batch.labels)};
}

}  // namespace

TEST_CASE(
    "BatchNorm groups are separate batches whose gradients add, and the first moves the running "
    "statistics") {
  for (const Subject& subject : small_models(0)) {
    const Batch batch = random_batch(subject.model, 13, 1);
    Weights expected;
    for (const std::int64_t first : {0, 5, 10}) {
      const std::int64_t count = std::min<std::int64_t>(5, 13 - first);
      for (const auto& [name, change] :
           step_change(subject.model, options_for(count), part_of(batch, 13, first, count))) {
        const float share =
            is_statistic(name) ? (first == 0 ? 1.0F : 0.0F) : static_cast<float>(count) / 13;
        expected[name].resize(change.size());
        for (std::size_t i = 0; i < change.size(); ++i) expected[name][i] += share * change[i];
      }
    }
    for (const std::int64_t tile : {2, 5, 13}) {
      TrainerOptions options = options_for(13);
      options.batch_norm_group = 5;
      options.tile = tile;
      INFO(subject.name, " in tiles of ", tile);
      check_each_tensor(step_change(subject.model, options, batch), expected, 2e-5);
    }
  }
  TrainerOptions options = options_for(5);
  options.batch_norm_group = 2;
  check_refused([&] { plan(small_dgcnn(0).model, options); }, {"scene_norm", "group of 1"});
}

TEST_CASE("clipping scales all gradients by one factor, and only if they are too large") {
  const Model model = small_cnn(0).model;
  const Batch batch = random_batch(model, 5, 1);
  TrainerOptions options = options_for(5);
  options.tile = 2;
  Weights gradients = gradients_in(step_change(model, options, batch));
  const Floats all = joined(gradients);
  const double norm = std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0));
  options.clip_gradient_norm = 2 * norm;
  CHECK(gradients_in(step_change(model, options, batch)) == gradients);
  options.clip_gradient_norm = norm / 4;
  for (auto& [name, values] : gradients) {
    for (float& gradient : values) gradient /= 4;
  }
  check_each_tensor(gradients_in(step_change(model, options, batch)), gradients, 2e-5);
}

TEST_CASE("class weights and the ignored label give PyTorch's weighted mean, across tiles") {
  Model model;
  model.set_output(linear(model.input("x", {1}), "fc", {.outputs = 2}));
  TrainerOptions options = options_for(4);
  options.tile = 1;
  options.class_weights = {1, 3};
  options.ignored_label = 255;
  Trainer trainer(model, options);
  trainer.set_tensor("fc.bias", Floats{std::log(0.2F), std::log(0.8F)});
  using Labels = std::vector<std::int32_t>;
  CHECK(trainer.step({Floats(4)}, Labels{255, 255, 255, 255}, 1) == 0);
  CHECK(trainer.step({Floats(4)}, Labels{0, 255, 1, 0}, 1) ==
        doctest::Approx(-(2 * std::log(0.2) + 3 * std::log(0.8)) / 5));
  CHECK(trainer.tensor("fc.bias")[0] == doctest::Approx(std::log(0.2) - (0.2 - 0.4)));
  check_refused([&] { trainer.step({Floats(1)}, Labels{-1}, 1); }, {"label -1"});
  options.class_weights = {1, 2, 3};
  check_refused([&] { plan(model, options); }, {"3 class weights", "2 classes"});
}

TEST_CASE("a frozen parameter stays as it is, and changes no other's gradient") {
  for (const Subject& subject : small_models(0)) {
    const Batch batch = random_batch(subject.model, 5, 1);
    TrainerOptions options = options_for(5);
    options.tile = 2;
    const Weights all = step_change(subject.model, options, batch);
    for (const auto& tensor : all) {
      if (is_statistic(tensor.first)) continue;
      for (const bool alone : {false, true}) {
        options.frozen = {(alone ? "!" : "") + tensor.first};
        Weights expected = all;
        for (auto& [name, change] : expected) {
          if (!is_statistic(name) && (name == tensor.first) != alone)
            change.assign(change.size(), 0);
        }
        INFO(subject.name, " with ", options.frozen[0]);
        CHECK(step_change(subject.model, options, batch) == expected);
      }
    }
  }
}

TEST_CASE(
    "freezing a backbone saves its backward pass, its activations and its optimiser's state") {
  const Model model = builtin_model("resnet18", {{64, 64, 3}, 10});
  TrainerOptions options{.batch_size = 64, .optimizer = Optimizer::adam, .machine = "rtx2080"};
  const PlanSummary whole = plan(model, options);
  options.frozen = {"*", "!fc"};
  const PlanSummary head = plan(model, options);
  CHECK(head.step_flops < 0.4 * whole.step_flops);
  CHECK(head.in_core_bytes < whole.in_core_bytes / 2);
  CHECK(head.host_bytes < whole.host_bytes / 2);
  options.frozen = {"*"};
  check_refused([&] { plan(model, options); }, {"nothing to train", "'!fc'"});
  options.frozen = {"layr1"};
  check_refused([&] { plan(model, options); },
                {"'layr1' matches no parameter", "did you mean 'layer1'?"});
}

TEST_CASE("under frozen statistics they stay as they are, and samples do not affect each other") {
  for (const Subject& subject : small_models(0)) {
    const Batch batch = random_batch(subject.model, 2, 1);
    TrainerOptions options = options_for(2);
    options.frozen_statistics = {"*"};
    const Weights both = step_change(subject.model, options, batch);
    Weights mean = gradients_in(step_change(subject.model, options, part_of(batch, 2, 0, 1)));
    const Weights second =
        gradients_in(step_change(subject.model, options, part_of(batch, 2, 1, 1)));
    for (auto& [name, values] : mean) {
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = (values[i] + second.at(name)[i]) / 2;
    }
    check_each_tensor(gradients_in(both), mean, 2e-5);
    for (const auto& [name, change] : both) {
      if (is_statistic(name)) CHECK(change == Floats(change.size()));
    }
  }
}

TEST_CASE("with all of these at once, the budget still changes no bit") {
  const Model model = small_dgcnn(0.3, 10).model;
  TrainerOptions options = options_for(9);
  options.last_batch_size = 6;
  options.momentum = 0.9;
  options.tile = 3;
  options.batch_norm_group = 4;
  options.clip_gradient_norm = 0.1;
  options.class_weights = {1, 2, 0, 4, 1};
  options.ignored_label = 1;
  options.frozen = {"edge"};
  options.frozen_statistics = {"scene_norm"};
  const Weights in_core = train(model, options, 3);
  options.device_memory = plan(model, options).minimum_device_bytes;
  for (const Strategy strategy : {Strategy::offload, Strategy::recompute}) {
    options.strategy = strategy;
    CHECK(train(model, options, 3) == in_core);
  }
}
