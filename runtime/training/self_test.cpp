#include "training/self_test.hpp"

#include <cmath>

#include "io/sampling.hpp"
#include "overspill/overspill.hpp"

namespace overspill::training {
namespace {

constexpr std::int64_t kTestBatch = 8;
constexpr std::int64_t kTestSide = 12;

std::vector<double> test_losses(const std::string& device, bool out_of_core) {
  Model model;
  Tensor x = channels_first(model.input("image", {kTestSide, kTestSide, 1}));
  x = relu(batch_norm(conv2d(x, "conv", {.outputs = 8, .kernel = 3, .padding = 1}), "norm"));
  model.set_output(linear(flatten(max_pool2d(x, {})), "fc", {.outputs = 2}));
  TrainerOptions options{.batch_size = kTestBatch, .momentum = 0.9, .device = device, .tile = 2};
  if (out_of_core) options.device_memory = plan(model, options).minimum_device_bytes;
  Trainer trainer(model, options);

  io::Random random(0);
  std::vector<float> images(kTestBatch * kTestSide * kTestSide);
  for (float& value : images) value = random.between(-1, 1);
  const std::vector<std::int32_t> labels{0, 1, 1, 0, 1, 0, 0, 1};
  std::vector<double> losses(4);
  for (double& loss : losses) loss = trainer.step({images}, labels, 0.01);
  return losses;
}

}  // namespace

void self_test(const std::string& device) {
  const std::vector<double> losses = test_losses(device, true);
  if (!(losses.back() < losses.front())) throw std::runtime_error("the loss did not fall");
  if (losses != test_losses(device, false))
    throw std::runtime_error("training out of core gave other bits than in core");
  if (device != "cpu" && !(std::abs(losses.back() - test_losses("cpu", false).back()) < 1e-3))
    throw std::runtime_error("its loss is not the CPU's");
}

}  // namespace overspill::training
