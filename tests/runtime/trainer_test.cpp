#include "io/safetensors.hpp"
#include "support/files.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

TEST_CASE("each optimiser follows PyTorch's rule over several steps") {
  // On a zero input only the bias has a gradient: its softmax less the label's one-hot.
  Model model;
  model.set_output(linear(model.input("x", {1}), "fc", {.outputs = 2}));
  for (const Optimizer kind : {Optimizer::sgd, Optimizer::adam, Optimizer::adamw}) {
    TrainerOptions options = options_for(1);
    options.optimizer = kind;
    options.momentum = 0.8;
    options.weight_decay = 0.3;
    Trainer trainer(model, options);
    trainer.set_tensor("fc.bias", Floats{0.5F, -1});
    std::vector<double> bias{0.5, -1};
    std::vector<double> first(2);
    std::vector<double> second(2);
    for (int step = 1; step <= 4; ++step) {
      const double rate = 0.1 / step;
      trainer.step({Floats{0}}, std::vector<std::int32_t>{1}, rate);
      const double wrong = 1 / (1 + std::exp(bias[1] - bias[0]));
      for (int c = 0; c < 2; ++c) {
        const double g = (c == 0 ? wrong : -wrong) + (kind == Optimizer::adamw ? 0 : 0.3 * bias[c]);
        if (kind == Optimizer::sgd) {
          first[c] = 0.8 * first[c] + g;
          bias[c] -= rate * first[c];
          continue;
        }
        if (kind == Optimizer::adamw) bias[c] *= 1 - rate * 0.3;
        first[c] = 0.9 * first[c] + 0.1 * g;
        second[c] = 0.999 * second[c] + 0.001 * g * g;
        bias[c] -= rate * first[c] / (1 - std::pow(0.9, step)) /
                   (std::sqrt(second[c] / (1 - std::pow(0.999, step))) + 1e-8);
      }
    }
    CHECK(relative_error(trainer.tensor("fc.bias"), bias) < 1e-6);
  }
}

TEST_CASE("tensors and flatten keep PyTorch's order of elements") {
  Model model;
  const Tensor x = channels_first(model.input("x", {2, 3, 2}));
  model.set_output(flatten(conv2d(x, "conv", {.outputs = 2, .kernel = 2, .bias = false})));
  Trainer trainer(model, options_for(1));
  Floats weight(16);  // [output, input, row, column]
  weight[0b0'1'0'1] = 1;
  weight[0b1'0'1'0] = 1;
  trainer.set_tensor("conv.weight", weight);
  CHECK(trainer.tensor("conv.weight") == weight);
  const Floats image{0, 100, 1, 101, 2, 102, 10, 110, 11, 111, 12, 112};
  CHECK(relative_error(trainer.predict({image}), Floats{101, 102, 10, 11}) < 1e-5);
}

TEST_CASE("saved weights load back whole, and count their batches") {
  const Scratch scratch;
  const Model model = small_cnn(0).model;
  const Batch batch = random_batch(model, 3, 1);
  TrainerOptions options = options_for(3);
  Trainer first(model, options);
  first.step({batch.data}, batch.labels, 0.1);
  options.initial_weights = scratch / "model.safetensors";
  first.save_weights(options.initial_weights);

  Trainer second(model, options);
  CHECK(weights_of(second, model) == weights_of(first, model));
  second.step({batch.data}, batch.labels, 0.1);
  second.save_weights(options.initial_weights);
  io::SafetensorsReader saved(options.initial_weights);
  CHECK(saved.read_count("stem_norm.num_batches_tracked") == 2);
  CHECK(saved.shapes().at("shared.weight") == Shape{9, 9, 1, 1});

  check_refused([&] { Trainer(small_dgcnn(0).model, options); }, {"model.safetensors", "lacks"});
  Model narrower;
  narrower.set_output(linear(narrower.input("x", {18}), "head", {.outputs = 3}));
  check_refused([&] { Trainer(narrower, options); },
                {"'head.weight' is [4, 18] in the file, but [3, 18]", "--reinit head"});
}

TEST_CASE("a model can take several inputs, integers among them") {
  Model model;
  const Tensor points = channels_first(model.input("points", {2, 1}));
  const Tensor edges = edge_features(points, model.input("graph", {2, 1}, DataType::int32));
  model.set_output(linear(max_over(edges, 3), "head", {.outputs = 2, .bias = false}));
  Trainer trainer(model, options_for(2));
  trainer.set_tensor("head.weight", Floats{1, 0, 0, 1});
  const Floats x{3, 10};
  using Ints = std::vector<std::int32_t>;
  CHECK(trainer.predict({x, Ints{1, 1}}) == Floats{7, 3, 0, 10});
  check_refused([&] { trainer.predict({x, Ints{1, 2}}); }, {"graph", "index 2", "0 to 1"});
  check_refused([&] { trainer.predict({x, x}); }, {"graph takes integers"});
  check_refused([&] { trainer.predict({x}); }, {"2 inputs"});
}

TEST_CASE("a bad batch is refused and changes nothing") {
  const Model model = small_dgcnn(0).model;
  Trainer trainer(model, options_for(3));
  const Weights before = weights_of(trainer, model);
  const auto step = [&](const Batch& batch, double rate = 0.1) {
    return [&trainer, batch, rate] { trainer.step({batch.data}, batch.labels, rate); };
  };
  Batch batch = random_batch(model, 3, 1);
  check_refused(step(batch, NAN), {"learning rate"});
  check_refused(step(random_batch(model, 4, 1)), {"cloud", "1 to 3"});
  check_refused(step(random_batch(model, 1, 1)), {"scene_norm", "batch of 1"});
  batch.labels[12] = 5;
  check_refused(step(batch), {"sample 1", "label 5", "0 to 4"});
  batch.labels.pop_back();
  check_refused(step(batch), {"33 labels"});
  CHECK(weights_of(trainer, model) == before);
}

TEST_CASE("a budget that is too small names the least that works") {
  const Model model = builtin_model("dgcnn-seg", {{4096, 9}, 13});
  TrainerOptions options = options_for(24);
  options.host_memory = std::size_t{16} << 30U;
  options.device_memory = 512 << 20;
  const PlanSummary fitted = plan(model, options);
  CHECK(fitted.device_bytes <= *options.device_memory);
  CHECK(fitted.in_core_bytes > std::size_t{3} << 30U);

  options.device_memory = fitted.minimum_device_bytes;
  CHECK(plan(model, options).tile == 1);
  options.device_memory = fitted.minimum_device_bytes - 1;
  check_refused<BudgetError>([&] { Trainer(model, options); },
                             {std::to_string(fitted.minimum_device_bytes), "set by", "conv"});

  options.device_memory = 512 << 20;
  options.host_memory = 1 << 20;
  try {
    plan(model, options);
    FAIL("a megabyte cannot hold the weights");
  } catch (const BudgetError& error) {
    CHECK(error.memory() == BudgetError::Memory::host);
    options.host_memory = error.least_bytes();
    CHECK(plan(model, options).host_bytes <= error.least_bytes());
  }
}

TEST_CASE("the tile stays large where weights set the least budget") {
  const Model model = builtin_model("resnet18", {{64, 64, 3}, 1000});
  const PlanSummary tight =
      plan(model,
           {.batch_size = 16, .momentum = 0.9, .device_memory = 100 << 20, .machine = "gtx1050ti"});
  CHECK(tight.tile >= 8);
  CHECK(tight.predicted_seconds < 1.5 * tight.in_core_seconds);
}
