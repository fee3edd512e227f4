// Mixed precision keeps the invariants, and fp16 scales its loss.
#include "support/files.hpp"
#include "support/models.hpp"
#include "training/print_graph.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

constexpr std::array kNarrow{Precision::fp16, Precision::bf16};

/// Two classes, from two numbers.
Model two_layers() {
  Model model;
  model.set_output(
      linear(linear(model.input("x", {2}), "first", {.outputs = 8}), "second", {.outputs = 2}));
  return model;
}

TrainerOptions in_fp16(Optimizer optimizer) {
  TrainerOptions options = options_for(1);
  options.optimizer = optimizer;
  options.weight_decay = 0.1;
  options.precision = Precision::fp16;
  return options;
}

/// One sample's gradient by a logit is up to 1, which a scale of 65536 takes past fp16's range.
const Floats kWrong{300, -200};

std::vector<std::int32_t> wrong_label(Trainer& trainer) {
  const Floats logits = trainer.predict({kWrong});
  return {logits[0] > logits[1] ? 1 : 0};
}

}  // namespace

TEST_CASE("in 16 bits the weights are bit-identical under every budget and strategy") {
  for (const Subject& subject : small_models(0.3, 4)) {
    for (const Precision precision : kNarrow) {
      TrainerOptions options = options_for(7);
      options.optimizer = Optimizer::adamw;
      options.precision = precision;
      options.tile = 2;
      options.last_batch_size = 3;
      const PlanSummary roomy = plan(subject.model, options);
      const Weights in_core = train(subject.model, options, 3);
      CHECK(in_core != train(subject.model, options, 0));
      for (const Strategy strategy : {Strategy::offload, Strategy::recompute}) {
        options.strategy = strategy;
        options.device_memory = roomy.minimum_device_bytes;
        INFO(subject.name, " in ", *options.device_memory, " bytes");
        CHECK(plan(subject.model, options).download_bytes > roomy.download_bytes);
        CHECK(train(subject.model, options, 3) == in_core);
      }
    }
  }
}

TEST_CASE("the cast pass stores activations and their gradients in 16 bits, and nothing else") {
  const std::string text =
      training::print_graph(two_layers(), {.batch_size = 4, .precision = Precision::bf16}, "cast");
  std::istringstream lines(text);
  int products = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* word) { return line.find(word) != std::string::npos; };
    CAPTURE(line);
    if (has("= linear(") || has("= linear_input_gradient(")) CHECK(has(": bf16["));
    if (has("= linear_weight_gradient(") || has("= bias_gradient(") || has("= parameter") ||
        has("= cross_entropy("))
      CHECK(!has("bf16"));
    products += has("= linear") ? 1 : 0;
  }
  CHECK(products == 5);
}

TEST_CASE("an overflow skips the whole update and halves the scale, and Adam does not count it") {
  const Model model = two_layers();
  for (const Optimizer optimizer : {Optimizer::sgd, Optimizer::adamw}) {
    Trainer trainer(model, in_fp16(optimizer));
    TrainerOptions plain = in_fp16(optimizer);
    plain.precision = Precision::fp32;
    Trainer reference(model, plain);
    const Weights start = weights_of(trainer, model);
    const std::vector<std::int32_t> label = wrong_label(trainer);
    CHECK(std::isfinite(trainer.step({kWrong}, label, 0.01)));
    CHECK(trainer.steps_done() == 1);
    CHECK(trainer.loss_scale().skipped_steps == 1);
    CHECK(trainer.loss_scale().scale == 32768);
    CHECK(weights_of(trainer, model) == start);
    while (trainer.loss_scale().clean_steps == 0 && trainer.steps_done() < 20)
      trainer.step({kWrong}, label, 0.01);
    reference.step({kWrong}, label, 0.01);
    check_each_tensor(difference(weights_of(trainer, model), start),
                      difference(weights_of(reference, model), start), 3e-3);
  }
}

TEST_CASE("gradients are clipped by their true norm, whatever the scale") {
  const Model model = small_cnn(0).model;
  TrainerOptions options = options_for(16);
  options.precision = Precision::fp16;
  options.clip_gradient_norm = 1e-2;
  Trainer trainer(model, options);
  const Weights start = weights_of(trainer, model);
  const Batch batch = random_batch(model, 16, 1);
  while (trainer.loss_scale().clean_steps == 0 && trainer.steps_done() < 20)
    trainer.step({batch.data}, batch.labels, 1);
  double squares = 0;
  for (const auto& [name, change] : difference(weights_of(trainer, model), start)) {
    for (const float value : change)
      squares += name.find("running") == std::string::npos ? value * value : 0;
  }
  CHECK(std::sqrt(squares) / 1e-2 == doctest::Approx(1).epsilon(1e-3));
}

TEST_CASE("the scale doubles after 2,000 clean steps, which a checkpoint counts too") {
  const Scratch folder;
  const Model model = two_layers();
  TrainerOptions options = in_fp16(Optimizer::adam);
  options.device = "cpu";  // The count is the same code on every device, and here steps are quick.
  Trainer first(model, options);
  const std::vector<std::int32_t> label = wrong_label(first);
  while (first.loss_scale().clean_steps < 1999) first.step({kWrong}, label, 0);
  first.save_checkpoint(folder / "saved");
  const double scale = first.loss_scale().scale;
  CHECK(read_checkpoint(folder / "saved").precision == Precision::fp16);

  Trainer second(model, options);
  second.load_checkpoint(folder / "saved");
  for (Trainer* trainer : {&first, &second}) {
    trainer->step({kWrong}, label, 0.01);
    CHECK(trainer->loss_scale().scale == 2 * scale);
  }
  CHECK(weights_of(second, model) == weights_of(first, model));
}

TEST_CASE("16 bits take little over half the memory, and each card gets its own advice") {
  struct Case {
    const char* model;
    BuiltinOptions sizes;
    std::int64_t batch_size;
    double share;
  };
  for (const Case& one : {Case{"resnet50", {{224, 224, 3}, 1000}, 256, 0.58},
                          Case{"dgcnn-seg", {{4096, 9}, 13}, 24, 0.65}}) {
    const auto plan_in = [&](Precision precision) {
      return plan(builtin_model(one.model, one.sizes), {.batch_size = one.batch_size,
                                                        .momentum = 0.9,
                                                        .precision = precision,
                                                        .machine = "h100"});
    };
    const PlanSummary plain = plan_in(Precision::fp32);
    for (const Precision precision : kNarrow) {
      const PlanSummary mixed = plan_in(precision);
      CHECK(static_cast<double>(mixed.in_core_bytes) <=
            one.share * static_cast<double>(plain.in_core_bytes));
      // Weights can set the floor, and they keep their 32 bits.
      CHECK(mixed.minimum_device_bytes <=
            plain.minimum_device_bytes + plain.minimum_device_bytes / 100);
    }
  }
  const auto on = [](const char* machine, Precision precision) {
    return plan(two_layers(), {.batch_size = 1, .precision = precision, .machine = machine});
  };
  CHECK(on("rtx2080", Precision::fp32).recommended_precision == Precision::fp16);
  CHECK(on("rtx3060", Precision::fp32).recommended_precision == Precision::bf16);
  CHECK(on("rtx2080", Precision::fp16).precision_note.empty());
  check_mentions(on("rtx2080", Precision::bf16).precision_note,
                 {"RTX 2080", "bf16", "computed in 32"});
  check_mentions(on("gtx1050ti", Precision::fp16).notes.at(0), {"GTX 1050 Ti", "fp16"});
}
