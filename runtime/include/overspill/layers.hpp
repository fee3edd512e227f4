// Layers, with PyTorch's maths. One called `name` owns `name.weight`, `name.bias` and so on, as in
// a state_dict; using a name again applies the same layer again.
//
// Layers that work on channels need them to be innermost in memory. That holds for any
// [batch, channels] tensor, for the result of `channels_first`, and for what layers make of those.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "overspill/model.hpp"

namespace overspill {

enum class Init : std::uint8_t {
  uniform_fan_in,  ///< PyTorch's default.
  normal_fan_out,  ///< Kaiming's for ReLU, with a zero bias: torchvision's convolutions.
  small_normal,    ///< A deviation of 0.01, with a zero bias: torchvision's VGG classifier.
};

struct LinearOptions {
  std::int64_t outputs = 0;
  bool bias = true;
  Init init = Init::uniform_fan_in;
};

struct ConvOptions {
  std::int64_t outputs = 0;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  bool bias = true;
  Init init = Init::uniform_fan_in;
};

struct PoolOptions {
  std::int64_t kernel = 2;  ///< At most 16.
  std::int64_t stride = 2;
  std::int64_t padding = 0;
  bool ceil_mode = false;
};

/// [B, ..., C], as data sets store it, to [B, C, ...]. Moves no data.
Tensor channels_first(const Tensor& x);
/// [B, T, ...] to [B * T, ...]. Tiles never split the frames of a sample.
Tensor fold_frames(const Tensor& x);
/// [B * T, C] to [B, T, C].
Tensor unfold_frames(const Tensor& x);
/// [B, ...] to [B, the product of the rest].
Tensor flatten(const Tensor& x);
/// Joins tensors on axis 1.
Tensor concat(const std::vector<Tensor>& parts);
/// [B, C] to [B, C, points].
Tensor repeat_per_point(const Tensor& x, std::int64_t points);

/// On [B, C] a linear layer; on [B, C, ...] a convolution whose kernel is 1 on every axis.
Tensor linear(const Tensor& x, const std::string& name, const LinearOptions& options);
Tensor conv2d(const Tensor& x, const std::string& name, const ConvOptions& options);
/// Uses the statistics of the whole batch, however it is tiled. Epsilon is 1e-5 and momentum 0.1.
Tensor batch_norm(const Tensor& x, const std::string& name);

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope);
Tensor add(const Tensor& a, const Tensor& b);
Tensor dropout(const Tensor& x, double probability);

Tensor max_pool2d(const Tensor& x, const PoolOptions& options);
Tensor adaptive_avg_pool2d(const Tensor& x, std::int64_t height, std::int64_t width);
/// These two remove `axis`, which cannot be the batch's.
Tensor max_over(const Tensor& x, int axis);
Tensor mean_over(const Tensor& x, int axis);

/// [B, C, N] to the int32 indices [B, N, k] of each point's k nearest points, itself included, with
/// k at most 128. Compares `channels` channels from `first_channel` on; zero means all that follow.
/// Of points at the same distance, the one with the lower index comes first.
Tensor nearest_neighbours(const Tensor& x, std::int64_t k, std::int64_t first_channel = 0,
                          std::int64_t channels = 0);
/// [B, C, N] and indices [B, N, k] to [B, 2C, N, k]: [x_j - x_i, x_i] for each neighbour j of i.
Tensor edge_features(const Tensor& x, const Tensor& neighbours);

}  // namespace overspill
