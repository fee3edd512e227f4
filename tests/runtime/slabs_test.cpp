// Training in slabs is the uncut training.
#include <fmt/format.h>

#include <random>

#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;

/// A few convolutions, poolings, norms, residuals and skips, on an image of odd sizes.
Model drawn_network(std::mt19937& engine) {
  const auto between = [&](int least, int most) {
    return least + static_cast<std::int64_t>(engine() % (most - least + 1));
  };
  Model model;
  Tensor x = channels_first(model.input("image", {between(9, 41), between(3, 9), between(1, 3)}));
  x = conv2d(x, "stem", {.outputs = 3, .kernel = 3, .padding = 1});
  for (int layer = 0; layer < 4 && x.shape()[2] > 3; ++layer) {
    const std::string name = fmt::format("layer{}", layer);
    const std::int64_t channels = x.shape()[1];
    const std::int64_t kernel = between(1, 5);
    const std::int64_t least_padding = std::max<std::int64_t>(kernel - x.shape()[3] + 1, 0) / 2;
    const ConvOptions same{channels, 2 * between(1, 3) + 1, 1, 0, false};
    const auto branch = [&] {
      return conv2d(x, name, {channels, same.kernel, 1, same.kernel / 2, false});
    };
    switch (engine() % 6) {
      case 0:
        x = leaky_relu(add(batch_norm(branch(), name + ".norm"), x), 0.9);
        break;
      case 1:
        x = concat({dropout(branch(), 0.2), x});
        break;
      case 2:
        x = leaky_relu(batch_norm(branch(), name + ".norm"), 0.9);
        [[fallthrough]];
      case 3:
        x = max_pool2d(x, {3, between(1, 3), 1, engine() % 2 == 0});
        break;
      default:
        x = conv2d(x, name,
                   {between(2, 5), kernel, between(1, 3),
                    between(static_cast<int>(least_padding), static_cast<int>(kernel) - 1)});
        if (engine() % 2 == 0) x = leaky_relu(x, 0.9);
    }
  }
  if (engine() % 2 == 0) x = flatten(adaptive_avg_pool2d(x, 1, 1));
  model.set_output(linear(x, "head", {.outputs = 3}));
  return model;
}

void check_slabs(const Model& model, TrainerOptions options, std::int64_t slabs) {
  const Weights start = train(model, options, 0);
  const Weights uncut = difference(train(model, options, 2), start);
  options.slabs = slabs;
  const PlanSummary roomy = plan(model, options);
  CHECK(roomy.slabs > 1);
  const Weights cut = train(model, options, 2);
  check_each_tensor(difference(cut, start), uncut, 2e-4);
  options.device_memory = roomy.minimum_device_bytes;
  options.strategy = slabs % 2 == 0 ? Strategy::automatic : Strategy::recompute;
  CHECK(train(model, options, 2) == cut);
}

}  // namespace

TEST_CASE("drawn networks train in slabs as they do uncut, with the same bits under any budget") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 engine(seed);
    const Model model = drawn_network(engine);
    // The greater counts leave a slab one row, which is less than most halos.
    const std::int64_t slabs = seed % 3 == 0 ? 64 : 2 + static_cast<std::int64_t>(engine() % 6);
    INFO("seed ", seed, ", ", slabs, " slabs");
    check_slabs(model, options_for(1 + seed % 2), slabs);
  }
}

TEST_CASE("images, clips and clouds train in slabs, with dropout and BatchNorm groups") {
  std::vector<Subject> subjects = small_models(0.3, 3);
  subjects.push_back({"dgcnn-seg", builtin_model("dgcnn-seg", {{24, 9}, 3, 0.5, 4})});
  for (const Subject& subject : subjects) {
    for (const std::int64_t slabs : {2, 7}) {
      INFO(subject.name, " in ", slabs, " slabs");
      TrainerOptions options = options_for(6);
      if (slabs == 7) options.batch_norm_group = 3;
      check_slabs(subject.model, options, slabs);
    }
  }
}

TEST_CASE("a sample is cut only if it does not fit, down to the floor that the error gives") {
  const Model model = builtin_model("convnet", {{256, 128, 3}, 4});
  TrainerOptions options{.batch_size = 2, .device = "cpu", .tile = 1};
  const std::size_t uncut_floor = plan(model, options).minimum_device_bytes;
  options.device_memory = uncut_floor - 1;
  check_refused<BudgetError>([&] { plan(model, options); }, {"If no tile is given"});

  options.tile.reset();
  const PlanSummary cut = plan(model, options);
  CHECK(cut.slabs > 1);
  CHECK(cut.halo_bytes > 0);
  CHECK(cut.minimum_device_bytes < uncut_floor);
  options.device_memory = uncut_floor;
  CHECK(plan(model, options).slabs == 1);
  CHECK(plan(model, options).minimum_device_bytes == cut.minimum_device_bytes);
  CHECK(plan(model, options).in_core_bytes == cut.in_core_bytes);
  options.device_memory = cut.minimum_device_bytes;
  CHECK(plan(model, options).device_bytes <= cut.minimum_device_bytes);
  options.device_memory = cut.minimum_device_bytes - 1;
  check_refused<BudgetError>([&] { plan(model, options); },
                             {std::to_string(cut.minimum_device_bytes), "slabs"});
}

TEST_CASE("an operator that sees the whole sample is named if it sets the floor") {
  Model model;
  const Tensor x = channels_first(model.input("image", {200, 200, 3}));
  const Tensor y = adaptive_avg_pool2d(conv2d(x, "conv", {.outputs = 32, .kernel = 3}), 7, 7);
  model.set_output(linear(flatten(y), "head", {.outputs = 3}));
  check_mentions(plan(model, {.batch_size = 1, .device = "cpu", .slabs = 8}).minimum_set_by,
                 {"'mean_pool", "conv", "sees the whole sample"});
}

TEST_CASE("a sample of over 2^31 values is cut, whatever the budget") {
  Model model;
  const Tensor x = channels_first(model.input("slide", {30'000, 30'000, 3}));
  const Tensor y = dropout(relu(conv2d(x, "conv", {.outputs = 4, .kernel = 3})), 0.1);
  model.set_output(linear(flatten(adaptive_avg_pool2d(y, 1, 1)), "head", {.outputs = 3}));
  TrainerOptions options{.batch_size = 1, .device = "cpu"};
  options.device_memory = options.host_memory = kMiB * kMiB;
  CHECK(plan(model, options).slabs > 1);
  options.slabs = 1;
  check_refused([&] { plan(model, options); }, {"2^31", "conv"});
  options.slabs = 5000;
  check_refused([&] { plan(model, options); }, {"slabs", "4096"});
}
