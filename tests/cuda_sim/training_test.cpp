#include "cuda_sim/card.hpp"
#include "support/command.hpp"
#include "support/two_heads.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

unsigned order_count() {
  const char* count = std::getenv("OVERSPILL_SIM_ORDERS");
  return count != nullptr ? std::strtoul(count, nullptr, 10) : 24;
}

/// A budget a fifth of the way up from the least, so that copies both happen and overlap.
TrainerOptions out_of_core(const Model& model) {
  TrainerOptions options{
      .batch_size = 9, .last_batch_size = 4, .momentum = 0.9, .device = "cuda", .tile = 2};
  const PlanSummary roomy = plan(model, options);
  options.device_memory =
      roomy.minimum_device_bytes + (roomy.in_core_bytes - roomy.minimum_device_bytes) / 5;
  CHECK(plan(model, options).download_bytes > roomy.download_bytes);
  return options;
}

}  // namespace

TEST_CASE("out-of-core training has no race, and the same bits in every legal order") {
  for (const Subject& subject : {small_cnn(0.3), small_dgcnn(0.3)}) {
    TrainerOptions options = out_of_core(subject.model);
    const Weights first = train(subject.model, options, 3);
    std::set<std::size_t> orders;
    for (unsigned seed = 0; seed < order_count(); ++seed) {
      const sim::InsertedCard card({.seed = seed,
                                    .thread_order = static_cast<sim::ThreadOrder>(seed % 3),
                                    .copy_engines = 2 - static_cast<int>(seed / 3 % 3),
                                    .pinnable_bytes = seed % 4 == 3 ? 32768 : sim::kNever});
      options.strategy = static_cast<Strategy>(seed / 2 % 3);
      INFO(subject.name, ", seed ", seed);
      CHECK(train(subject.model, options, 3) == first);
      orders.insert(sim::log().order_hash);
    }
    CHECK(orders.size() > order_count() * 3 / 4);

    options.device = "cpu";
    check_each_tensor(first, train(subject.model, options, 3), 1e-5);
  }
}

TEST_CASE("a plan that yields has no race, and the same bits in every legal order") {
  const Model model = parse_model(two_heads::description(64, 0.3).dump());
  TrainerOptions options = two_heads::options_at(model, 7, 2);
  const auto results = [&] {
    Runner runner(options);
    runner.load(model, 7);
    two_heads::fill(runner);
    runner.forward(1);  // It is abandoned, perhaps with copies under way.
    runner.load(model, 7);
    return two_heads::both_passes(runner);
  };
  options.device = "cuda";
  const Weights first = results();
  for (unsigned seed = 0; seed < order_count(); ++seed) {
    const sim::InsertedCard card({.seed = seed,
                                  .copy_engines = 2 - static_cast<int>(seed / 3 % 3),
                                  .pinnable_bytes = seed % 4 == 3 ? 32768 : sim::kNever});
    options.strategy = static_cast<Strategy>(seed % 3);
    CAPTURE(seed);
    CHECK(results() == first);
  }
  options.device = "cpu";
  check_each_tensor(first, results(), 1e-5);
}

TEST_CASE("without a wait that it needs, a step fails as a race") {
  const Model model = small_dgcnn(0).model;
  const TrainerOptions options = out_of_core(model);
  const Batch batch = random_batch(model, options.batch_size, 1);
  const auto step_without = [&](std::size_t wait, unsigned seed) {
    const sim::InsertedCard card({.seed = seed, .ignored_wait = wait});
    Trainer(model, options).step({batch.data}, batch.labels, 0.1);
    return sim::log().waits;
  };
  // The first wait is the first task's, for its input.
  for (unsigned seed = 0; seed < 8; ++seed) {
    check_refused<std::runtime_error>([&] { step_without(1, seed); }, {"a race"});
  }
  // Others guard addresses that may not be reused after all, so not every one is needed.
  const std::size_t waits = step_without(sim::kNever, 0);
  std::size_t tried = 0;
  std::size_t caught = 0;
  for (std::size_t wait = 2; wait <= waits; wait += waits / 30 + 1, ++tried) {
    try {
      step_without(wait, 0);
    } catch (const std::runtime_error& failure) {
      // Indices that are read too early can lead a kernel astray before its race is checked.
      const bool astray = std::string(failure.what()).find("not the device's") != std::string::npos;
      if (!astray) check_mentions(failure.what(), {"a race"});
      ++caught;
    }
  }
  CHECK(caught > tried / 3);
}

TEST_CASE("the host waits for the card only at the end of a step, however many tasks it has") {
  const Model model = small_dgcnn(0.3).model;
  const TrainerOptions options = out_of_core(model);
  const sim::InsertedCard card({});
  Trainer trainer(model, options);
  const Batch batch = random_batch(model, options.batch_size, 1);
  trainer.step({batch.data}, batch.labels, 0.1);
  const std::size_t before = sim::log().host_waits;
  trainer.step({batch.data}, batch.labels, 0.1);
  CHECK(sim::log().host_waits - before == 3);  // Once for each stream.
}

TEST_CASE("TF32 is used only when it is asked for") {
  const Model model = small_cnn(0).model;
  for (const Precision precision : {Precision::fp32, Precision::tf32}) {
    const sim::InsertedCard card({});
    train(model, {.batch_size = 2, .precision = precision, .device = "cuda"}, 1);
    CHECK(sim::log().used_tf32 == (precision == Precision::tf32));
  }
}

TEST_CASE(
    "a card's libraries get 16 bits only if it has tensor cores for them, and otherwise it says "
    "so") {
  const Model model = small_cnn(0).model;
  for (const auto& [capability, precision, is_fast] : {std::tuple{75, Precision::fp16, true},
                                                       {75, Precision::bf16, false},
                                                       {86, Precision::bf16, true}}) {
    const sim::InsertedCard card({.compute_capability = capability});
    TrainerOptions options{.batch_size = 8, .precision = precision, .device = "cuda", .tile = 4};
    const Batch batch = random_batch(model, 8, 1);
    Trainer trainer(model, options);
    const double loss = trainer.step({batch.data}, batch.labels, 0.1);
    CHECK((sim::log().narrow_calls > 0) == is_fast);
    CHECK(trainer.plan().precision_note.empty() == is_fast);
    CHECK(!sim::log().used_tf32);
    options.device = "cpu";
    CHECK(loss == doctest::Approx(Trainer(model, options).step({batch.data}, batch.labels, 0.1))
                      .epsilon(2e-3));
  }
}

TEST_CASE("overspill-cuda-sim trains, and says that it is a stand-in") {
  const Scratch folder;
  prepare_stripes(folder);
  const Finished finished = shell(folder,
                                  "overspill-cuda-sim train --model convnet --data data "
                                  "--batch-size 4 --steps 2 --device-memory 3MiB --json");
  check_mentions(finished.err, {"stand-in", "the driver and other programs hold"});
  CHECK(finished.json()["device"] == "cuda:0");
  check_mentions(finished.json()["hardware"], {"stand-in"});
}
