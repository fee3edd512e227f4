// Plans for named cards are simulated, and repeat exactly. When one gets better, lower its figure.
#include <cmath>

#include "execution/machines.hpp"
#include "support/models.hpp"

using namespace overspill;

TEST_CASE("plans are no slower than they have been") {
  struct Pinned {
    const char* machine;
    const char* model;
    BuiltinOptions sizes;
    std::int64_t batch_size;
    const char* budget;
    double predicted_seconds;
    std::size_t least_bytes;
  };
  for (const Pinned& pinned : std::vector<Pinned>{
           {"rtx2080", "resnet18", {{224, 224, 3}, 1000}, 64, "256MiB", 0.1333, 38215680},
           {"rtx3060", "dgcnn-seg", {{4096, 9}, 13}, 24, "512MiB", 0.1949, 46153728},
           {"rtx2080", "dgcnn-cls", {{1024, 3}, 40}, 32, "128MiB", 0.0569, 12607488},
           {"rtx2080", "vgg16", {{224, 224, 3}, 1000}, 16, "384MiB", 0.3208, 100663552}}) {
    const PlanSummary summary = plan(builtin_model(pinned.model, pinned.sizes),
                                     {.batch_size = pinned.batch_size,
                                      .momentum = 0.9,
                                      .device_memory = parse_bytes(pinned.budget),
                                      .machine = pinned.machine});
    INFO(std::string(pinned.model));
    CHECK(summary.predicted_seconds < 1.02 * pinned.predicted_seconds);
    CHECK(summary.minimum_device_bytes <= pinned.least_bytes);
  }
}

TEST_CASE("ResNet-50 is predicted within 15% of each card's published speed") {
  struct Published {
    const char* machine;
    double images_per_second;
  };
  const Model model = builtin_model("resnet50", {{224, 224, 3}, 1000});
  const auto speed = [&](const char* machine, Precision precision) {
    constexpr std::int64_t kBatch = 64;
    return kBatch /
           plan(model,
                {.batch_size = kBatch, .momentum = 0.9, .precision = precision, .machine = machine})
               .predicted_seconds;
  };
  // Frameworks convolve in TF32 by default, on the cards that have it.
  for (const auto& [machine, published] : std::vector<Published>{{"rtx2080", 213},
                                                                 {"rtx2080ti", 275},
                                                                 {"rtx3070", 246},
                                                                 {"rtx4090", 721},
                                                                 {"h100", 1753},
                                                                 {"h100", 1898}}) {
    const std::string name = machine;
    INFO(name);
    CHECK(std::abs(speed(machine, Precision::tf32) / published - 1) < 0.15);
  }
  CHECK(std::abs(speed("rtx2080ti", Precision::fp16) / 526 - 1) < 0.15);
  CHECK(speed("rtx2080", Precision::bf16) < 0.6 * speed("rtx2080", Precision::fp16));
  CHECK(speed("h100", Precision::fp32) < 0.7 * speed("h100", Precision::tf32));
  CHECK(speed("rtx2080", Precision::fp32) == speed("rtx2080", Precision::tf32));
}

TEST_CASE("a card's rates follow from its attributes, unless it is a named one") {
  const auto rates = [](const char* name, const devices::CardAttributes& attributes) {
    return execution::reference_machine({.hardware = name, .card = attributes}, Precision::fp32);
  };
  const execution::Machine named = execution::named_machine("rtx2080", Precision::fp32);
  const execution::Machine overclocked = rates("NVIDIA GeForce RTX 2080", {75, 46, 1.9, 448});
  CHECK(overclocked.flops_per_second == named.flops_per_second);

  const execution::Machine larger = rates("NVIDIA GeForce RTX 2080 SUPER", {75, 48, 1.815, 496});
  CHECK(larger.name == "NVIDIA GeForce RTX 2080 SUPER");
  CHECK(larger.flops_per_second == doctest::Approx(7.8e12));
  CHECK(larger.bytes_per_second == doctest::Approx(420e9));

  const execution::Machine silent = rates("A later card", {150, 48, 0, 0});
  CHECK(silent.flops_per_second > 1e12);
  CHECK(silent.bytes_per_second > 1e11);
}
