// Each injected fault ends in a clear message or a working fallback.
#include <nlohmann/json.hpp>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "devices/cuda/startup.hpp"
#include "support/files.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

std::string notes_of(const Trainer& trainer) {
  std::string all;
  for (const std::string& note : trainer.plan().notes) all += note + "\n";
  return all;
}

/// `--device cuda` must fail with the cause, and `--device auto` must take the CPU and give it.
void check_unusable(const sim::Card& card, std::initializer_list<std::string> phrases) {
  const sim::InsertedCard inserted(card);
  const Model model = small_cnn(0).model;
  check_refused<std::runtime_error>([&] { Trainer(model, {.batch_size = 2, .device = "cuda"}); },
                                    phrases);
  const Trainer fallback(model, {.batch_size = 2});
  CHECK(fallback.device() == "cpu");
  check_mentions(notes_of(fallback), phrases);
}

/// Its batches and weights are several times the smallest ring.
Model wide_model() {
  Model model;
  Tensor x = channels_first(model.input("x", {24, 24, 8}));
  x = relu(batch_norm(conv2d(x, "conv", {.outputs = 8, .kernel = 3, .padding = 1}), "norm"));
  model.set_output(linear(flatten(x), "fc", {.outputs = 3}));
  return model;
}

}  // namespace

TEST_CASE("a card that cannot be used is explained at start-up") {
  check_unusable({.driver_version = 0}, {"no NVIDIA driver"});
  check_unusable({.driver_version = 11080}, {"supports CUDA 11.8", "Update the driver"});
  check_unusable({.compute_capability = 35}, {"capability 3.5", "cuDNN 9.", "environment.yml"});
  check_unusable({.has_code = false}, {"CUDAARCHS"});
  check_unusable({.free_bytes = 0}, {"too full", "nvidia-smi"});
  check_unusable({.free_bytes = 90 * kMebibyte}, {"90 MiB of its 8192 MiB is free"});
}

TEST_CASE("a card that is nearly full sets the budget") {
  const sim::InsertedCard card({.free_bytes = 257 * kMebibyte});
  const Trainer trainer(wide_model(),
                        {.batch_size = 32, .device = "cuda", .device_memory = 1U << 30U});
  CHECK(trainer.plan().in_core_bytes > kMebibyte);
  CHECK(trainer.plan().device_bytes <= kMebibyte);
  check_mentions(notes_of(trainer), {"only 1.00 MiB to spare", "hold 7935 MiB"});
}

TEST_CASE("a card too full for one sample says what is free and what is needed") {
  const sim::InsertedCard card({.free_bytes = 257 * kMebibyte});
  check_refused<BudgetError>(
      [] {
        Trainer(builtin_model("dgcnn-seg", {{4096, 9}, 13}), {.batch_size = 2, .device = "cuda"});
      },
      {"1.00 MiB, which is all that is free", "least that works"});
}

TEST_CASE("kernels that take more of the card than expected lower the budget, before step 1") {
  const Model model = wide_model();
  TrainerOptions options{.batch_size = 16, .device = "cuda", .tile = 2};
  const PlanSummary roomy = plan(model, options);
  const Weights expected = train(model, options, 1);
  const std::size_t room = (roomy.minimum_device_bytes + roomy.device_bytes) / 2;
  std::size_t kernels = 0;
  {
    const sim::InsertedCard counting(
        {.free_bytes = 1024 * kMebibyte});  // So they are loaded early.
    train(model, options, 1);
    kernels = sim::log().kernels.size();
  }
  const std::size_t each = 100 * kMebibyte;
  const sim::InsertedCard card(
      {.free_bytes = kernels * each + 64 * kMebibyte + room, .bytes_per_kernel = each});
  {
    const Trainer trainer(model, options);
    CHECK(sim::log().kernels.size() == kernels);
    CHECK(trainer.plan().device_bytes <= room);
    check_mentions(notes_of(trainer), {"kernels loaded", format_bytes(room)});
  }
  const sim::Card same = sim::card();
  const sim::InsertedCard again(same);
  CHECK(train(model, options, 1) == expected);
}

TEST_CASE("a Pascal card beside PyTorch's cuDNN is told what to install") {
  cudaDeviceProp card{};
  card.major = 6;
  card.minor = 1;
  const std::string pip = "/env/site-packages/nvidia/cudnn/lib/libcudnn.so.9";
  const auto refusal = [&](const devices::cuda::Libraries& loaded) -> std::string {
    try {
      devices::cuda::check_age(card, loaded);
      return "";
    } catch (const std::runtime_error& failure) {
      return failure.what();
    }
  };
  CHECK(refusal({12090, 91002, pip}).empty());
  check_mentions(refusal({12090, 91900, pip}), {"cuDNN 9.19", pip, "pip install torch==2.10.0"});
  CHECK(refusal({12090, 91900, pip}).find("environment.yml") == std::string::npos);
  check_mentions(refusal({13000, 91900, pip}), {"environment.yml", "pip install"});
  CHECK(refusal({12090, 91900, "/usr/lib/libcudnn.so.9"}).find("PyTorch") == std::string::npos);
  check_mentions(kernels::cudnn_path(), {"libcudnn.so"});
}

TEST_CASE("an arena that the card refuses, though it is free, is named") {
  const sim::InsertedCard card({.largest_allocation = kMebibyte});
  check_refused<std::runtime_error>(
      [] { Trainer(wide_model(), {.batch_size = 64, .device = "cuda"}); },
      {"refused an arena", "lower device budget"});
}

TEST_CASE("when pinning is refused, copies pass through a ring and give the same bits") {
  const Model model = wide_model();
  TrainerOptions options{.batch_size = 6, .momentum = 0.9, .device = "cuda", .tile = 3};
  options.device_memory = plan(model, options).minimum_device_bytes * 5 / 4;
  const Weights pinned = train(model, options, 2);
  for (unsigned seed = 0; seed < 6; ++seed) {
    const sim::InsertedCard card({.seed = seed, .pinnable_bytes = 40000});
    check_mentions(notes_of(Trainer(model, options)), {"refused to pin", "ring"});
    CHECK(train(model, options, 2) == pinned);
    CHECK(sim::log().host_functions > 100);
  }
  const sim::InsertedCard card({.pinnable_bytes = 0});
  check_refused<std::runtime_error>([&] { Trainer(model, options); }, {"refuses to pin any"});
}

TEST_CASE("as much of the host arena is pinned as the system allows, and gives the same bits") {
  const Model model = wide_model();
  TrainerOptions options{.batch_size = 12, .momentum = 0.9, .device = "cuda", .tile = 3};
  options.device_memory = plan(model, options).minimum_device_bytes * 5 / 4;
  const Weights expected = train(model, options, 2);
  std::size_t staged_before = sim::kNever;
  for (const std::size_t pinnable : {40000, 120000, 500000}) {
    const sim::InsertedCard card({.seed = 1, .pinnable_bytes = pinnable});
    CHECK(train(model, options, 2) == expected);
    const Trainer trainer(model, options);
    const std::size_t staged = trainer.plan().host_bytes - sim::allocated_bytes(sim::Space::pinned);
    CHECK(sim::allocated_bytes(sim::Space::pinned) > pinnable / 2);
    CHECK(sim::allocated_bytes(sim::Space::pinned) < pinnable);
    CHECK(std::exchange(staged_before, staged) > staged);
  }
}

TEST_CASE("the link is timed on the path that the run's copies take") {
  const Scratch cache;
  const Model model = wide_model();
  TrainerOptions options{.batch_size = 48, .device = "cuda", .device_memory = 400'000, .tile = 2};
  options.strategy = Strategy::offload;
  options.cost_cache = cache.path();
  const auto start_with = [&](std::size_t pinnable) {
    const sim::InsertedCard card({.pinnable_bytes = pinnable});
    const Trainer trainer(model, options);
    return sim::log().host_functions;
  };
  CHECK(start_with(12 * kMebibyte) == 0);
  CHECK(start_with(kMebibyte * 3 / 2) > 0);  // The pinned path's figure is not taken for it.
  CHECK(start_with(kMebibyte * 3 / 2) == 0);
  std::filesystem::remove_all(cache / "plans");
  const auto links =
      nlohmann::json::parse(read_file(*std::filesystem::directory_iterator(cache.path())))["links"];
  REQUIRE(links.size() == 2);
  CHECK(links[0]["staged_eighths"] == 0);
  CHECK(links[1]["staged_eighths"] > 0);
}

TEST_CASE("a launch that fails in a step is reported, and so is every later use of the trainer") {
  const sim::InsertedCard card({.failing_launch = 20});
  const Model model = small_cnn(0).model;
  Trainer trainer(model, {.batch_size = 2, .device = "cuda"});
  const Batch batch = random_batch(model, 2, 1);
  const auto step = [&] { trainer.step({batch.data}, batch.labels, 0.1); };
  check_refused<std::runtime_error>(step, {"CUDA failed while launching a kernel", "resources"});
  check_refused<std::runtime_error>(step, {"earlier step failed"});
  check_refused<std::runtime_error>([&] { trainer.save_weights("half-updated"); },
                                    {"earlier step failed"});
}

TEST_CASE("training goes on when cuDNN has no algorithm, or one for fewer images at a time") {
  const Model model = wide_model();
  const TrainerOptions options{.batch_size = 7, .device = "cuda"};
  const auto run = [&](sim::Algorithms offer) {
    const sim::InsertedCard card({.algorithms = offer});
    const Weights weights = train(model, options, 2);
    return std::pair(weights, sim::log().convolutions);
  };
  const auto [usual, usual_calls] = run(sim::Algorithms::modest);
  const auto [in_parts, more_calls] = run(sim::Algorithms::greedy);
  const auto [unfolded, no_calls] = run(sim::Algorithms::none);
  CHECK(more_calls > usual_calls);
  CHECK(no_calls == 0);
  check_each_tensor(in_parts, usual, 1e-5);
  check_each_tensor(unfolded, usual, 1e-5);
}

TEST_CASE("with fewer copy engines the plan expects less overlap, and says so") {
  const auto predict = [](int engines) {
    const sim::InsertedCard card({.copy_engines = engines});
    TrainerOptions options{
        .batch_size = 64, .device = "cuda", .device_memory = kMebibyte, .tile = 4};
    options.strategy = Strategy::offload;
    const Trainer trainer(wide_model(), options);
    CHECK((notes_of(trainer).find("copy engine") != std::string::npos) == (engines < 2));
    return trainer.plan().predicted_seconds;
  };
  CHECK(predict(2) < predict(1));
  CHECK(predict(1) < predict(0));
}

TEST_CASE("doctor describes a sound card, and gives each fault its remedy") {
  const auto examine = [](const sim::Card& card) {
    const sim::InsertedCard inserted(card);
    return nlohmann::json::parse(diagnose("cuda"));
  };
  const auto limited = examine({.copy_engines = 1, .pinnable_bytes = 40 * kMebibyte});
  CHECK(limited["ok"] == true);
  CHECK(limited["driver_cuda"] == "13.0");
  const auto& card = limited["cards"][0];
  CHECK(card["self_test"] == true);
  CHECK(card["free_bytes"] == sim::Card().free_bytes);
  CHECK(card["pinnable_bytes"] == 32 * kMebibyte);
  CHECK(card["link_bytes_per_second"] > 0);
  check_mentions(limited["problems"].dump(), {"pins only 32.0 MiB", "one copy engine"});

  const auto check_fault = [&](const sim::Card& faulty, const std::string& problem,
                               const std::string& remedy) {
    const auto facts = examine(faulty);
    CHECK(facts["ok"] == false);
    check_mentions(facts["problems"].back()["problem"], {problem});
    check_mentions(facts["problems"].back()["remedy"], {remedy});
  };
  check_fault({.driver_version = 11080}, "supports CUDA 11.8", "Update the driver");
  check_fault({.compute_capability = 35}, "capability 3.5", "environment.yml");
  check_fault({.has_code = false}, "no code for this card", "CUDAARCHS");
  check_fault({.free_bytes = 90 * kMebibyte}, "90 MiB", "nvidia-smi");
  check_fault({.pinnable_bytes = 40 * kMebibyte, .failing_launch = 40}, "self-test failed",
              "overclocking");
}
