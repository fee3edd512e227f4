// Builds a small residual network, and trains it in a quarter of the memory that it needs.
// The task: is the bar in a noisy image upright or flat?
#include <algorithm>
#include <iostream>
#include <overspill/overspill.hpp>
#include <random>

namespace {

constexpr std::int64_t kSide = 32;
constexpr std::int64_t kBatch = 64;

overspill::Model build_model() {
  using namespace overspill;
  const auto unit = [](const Tensor& x, const std::string& name) {
    const ConvOptions conv{.outputs = 16, .kernel = 3, .padding = 1, .bias = false};
    return relu(batch_norm(conv2d(x, name + ".conv", conv), name + ".norm"));
  };
  Model model;
  Tensor x = unit(channels_first(model.input("image", {kSide, kSide, 1})), "stem");
  x = add(x, unit(x, "block"));
  model.set_output(
      linear(flatten(max_pool2d(x, {.kernel = 16, .stride = 16})), "head", {.outputs = 2}));
  return model;
}

void draw_batch(std::mt19937& random, std::vector<float>& images,
                std::vector<std::int32_t>& labels) {
  std::normal_distribution<float> noise(0, 0.3F);
  std::generate(images.begin(), images.end(), [&] { return noise(random); });
  for (std::int64_t i = 0; i < kBatch; ++i) {
    labels[i] = static_cast<std::int32_t>(random() % 2);
    const auto line = static_cast<std::int64_t>(random() % kSide);
    for (std::int64_t along = 0; along < kSide; ++along) {
      images[i * kSide * kSide + (labels[i] == 1 ? along * kSide + line : line * kSide + along)] +=
          2;
    }
  }
}

}  // namespace

int main() try {
  const overspill::Model model = build_model();
  overspill::TrainerOptions options{.batch_size = kBatch, .optimizer = overspill::Optimizer::adam};
  options.device_memory = overspill::plan(model, options).in_core_bytes / 4;
  overspill::Trainer trainer(model, options);
  std::cout << "training on " << trainer.device() << " in "
            << overspill::format_bytes(trainer.plan().device_bytes) << " instead of "
            << overspill::format_bytes(trainer.plan().in_core_bytes) << '\n';

  std::mt19937 random(1);
  std::vector<float> images(kBatch * kSide * kSide);
  std::vector<std::int32_t> labels(kBatch);
  for (int step = 1; step <= 40; ++step) {
    draw_batch(random, images, labels);
    const double loss = trainer.step({images}, labels, 0.003);
    if (step % 10 == 0) std::cout << "step " << step << ": loss " << loss << '\n';
  }

  draw_batch(random, images, labels);
  const std::vector<float> logits = trainer.predict({images});
  int right = 0;
  for (std::int64_t i = 0; i < kBatch; ++i) {
    right += (logits[2 * i + 1] > logits[2 * i]) == (labels[i] == 1) ? 1 : 0;
  }
  std::cout << right << " of " << kBatch << " new images are right\n";
  return right >= kBatch * 9 / 10 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
