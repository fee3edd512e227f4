#pragma once

#include <cstdint>
#include <string>

#include "overspill/model.hpp"

namespace overspill {

struct BuiltinOptions {
  Shape sample_shape;  ///< Channels last: [H, W, C], [T, H, W, C] or [points, C].
  std::int64_t classes = 0;
  double dropout = 0.5;  ///< For vgg16 and DGCNN.
  std::int64_t k = 20;   ///< For DGCNN.
};

/// One of convnet, resnet18, resnet50, tsn-resnet50, vgg16, dgcnn-cls and dgcnn-seg.
Model builtin_model(const std::string& name, const BuiltinOptions& options);

}  // namespace overspill
