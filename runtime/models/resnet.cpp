// torchvision's ResNets, whose bottlenecks stride in their 3 x 3 convolution.
#include <array>
#include <string>

#include "models/families.hpp"

namespace overspill::models {
namespace {

using std::int64_t;

Tensor conv_norm(const Tensor& x, const std::string& conv, const std::string& norm, int64_t outputs,
                 int64_t kernel, int64_t stride) {
  return batch_norm(
      conv2d(x, conv, {outputs, kernel, stride, kernel / 2, false, Init::normal_fan_out}), norm);
}

Tensor basic_branch(const Tensor& x, const std::string& block, int64_t width, int64_t stride) {
  const Tensor y = relu(conv_norm(x, block + "conv1", block + "bn1", width, 3, stride));
  return conv_norm(y, block + "conv2", block + "bn2", width, 3, 1);
}

Tensor bottleneck_branch(const Tensor& x, const std::string& block, int64_t width, int64_t stride) {
  Tensor y = relu(conv_norm(x, block + "conv1", block + "bn1", width, 1, 1));
  y = relu(conv_norm(y, block + "conv2", block + "bn2", width, 3, stride));
  return conv_norm(y, block + "conv3", block + "bn3", 4 * width, 1, 1);
}

Tensor resnet(const Tensor& images, decltype(basic_branch) branch, const std::array<int, 4>& depths,
              int64_t classes) {
  Tensor x = conv2d(channels_first(images), "conv1",
                    {.outputs = 64, .kernel = 7, .stride = 2, .padding = 3, .bias = false});
  x = max_pool2d(relu(batch_norm(x, "bn1")), {.kernel = 3, .stride = 2, .padding = 1});
  for (int stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < depths[stage]; ++i) {
      const std::string block = "layer" + std::to_string(stage + 1) + "." + std::to_string(i) + ".";
      const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
      const Tensor y = branch(x, block, 64 << stage, stride);
      if (y.shape() != x.shape()) {
        x = conv_norm(x, block + "downsample.0", block + "downsample.1", y.shape()[1], 1, stride);
      }
      x = relu(add(y, x));
    }
  }
  return linear(flatten(adaptive_avg_pool2d(x, 1, 1)), "fc", {.outputs = classes});
}

}  // namespace

Tensor resnet18(const Tensor& images, const BuiltinOptions& options) {
  return resnet(images, basic_branch, {2, 2, 2, 2}, options.classes);
}

Tensor resnet50(const Tensor& images, const BuiltinOptions& options) {
  return resnet(images, bottleneck_branch, {3, 4, 6, 3}, options.classes);
}

/// A temporal segment network: the mean of a clip's frames' logits.
Tensor tsn_resnet50(const Tensor& clips, const BuiltinOptions& options) {
  return mean_over(unfold_frames(resnet50(fold_frames(clips), options)), 1);
}

}  // namespace overspill::models
