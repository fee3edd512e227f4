// Plans for named cards are simulated, and repeat exactly. When one gets better, lower its figure.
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
           {"rtx2080", "resnet18", {{224, 224, 3}, 1000}, 64, "256MiB", 0.1362, 38215680},
           {"rtx3060", "dgcnn-seg", {{4096, 9}, 13}, 24, "512MiB", 0.1551, 46153728},
           {"rtx2080", "dgcnn-cls", {{1024, 3}, 40}, 32, "128MiB", 0.0663, 12607488},
           {"rtx2080", "vgg16", {{224, 224, 3}, 1000}, 16, "384MiB", 0.3248, 100663552}}) {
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
