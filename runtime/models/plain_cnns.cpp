#include <string>

#include "models/families.hpp"

namespace overspill::models {

/// The convolution stack of CRNN text recognisers, under a classifier.
Tensor convnet(const Tensor& images, const BuiltinOptions& options) {
  Tensor x = channels_first(images);
  for (int stage = 0; stage < 4; ++stage) {
    const std::string prefix = "stages." + std::to_string(stage) + ".";
    for (const int position : {0, 3}) {
      x = conv2d(x, prefix + std::to_string(position),
                 {.outputs = 16 << stage, .kernel = 3, .padding = 1, .bias = false});
      x = relu(batch_norm(x, prefix + std::to_string(position + 1)));
    }
    x = max_pool2d(x, {.ceil_mode = true});
  }
  return linear(flatten(adaptive_avg_pool2d(x, 1, 1)), "fc", {.outputs = options.classes});
}

Tensor vgg16(const Tensor& images, const BuiltinOptions& options) {
  Tensor x = channels_first(images);
  int position = 0;  // In torchvision's Sequential, where ReLUs and pools take numbers too.
  for (const auto& [width, depth] : {std::pair{64, 2}, {128, 2}, {256, 3}, {512, 3}, {512, 3}}) {
    for (int i = 0; i < depth; ++i, position += 2) {
      x = relu(conv2d(x, "features." + std::to_string(position),
                      {.outputs = width, .kernel = 3, .padding = 1, .init = Init::normal_fan_out}));
    }
    x = max_pool2d(x, {});
    ++position;
  }
  x = flatten(adaptive_avg_pool2d(x, 7, 7));
  for (const char* name : {"classifier.0", "classifier.3"}) {
    x = dropout(relu(linear(x, name, {.outputs = 4096, .init = Init::small_normal})),
                options.dropout);
  }
  return linear(x, "classifier.6", {.outputs = options.classes, .init = Init::small_normal});
}

}  // namespace overspill::models
