// The built-in models, each from its input to its logits. They use the public API alone.
#pragma once

#include "overspill/builtin.hpp"
#include "overspill/layers.hpp"

namespace overspill::models {

Tensor convnet(const Tensor& images, const BuiltinOptions& options);
Tensor resnet18(const Tensor& images, const BuiltinOptions& options);
Tensor resnet50(const Tensor& images, const BuiltinOptions& options);
Tensor tsn_resnet50(const Tensor& clips, const BuiltinOptions& options);
Tensor vgg16(const Tensor& images, const BuiltinOptions& options);
Tensor dgcnn_cls(const Tensor& points, const BuiltinOptions& options);
Tensor dgcnn_seg(const Tensor& points, const BuiltinOptions& options);

}  // namespace overspill::models
