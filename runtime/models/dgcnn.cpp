// Dynamic Graph CNN (Wang et al., 2019), with the tensor names of its PyTorch port.
#include <algorithm>
#include <string>

#include "models/families.hpp"

namespace overspill::models {
namespace {

constexpr double kSlope = 0.2;

struct Unit {
  int number;
  std::int64_t outputs;
};

Tensor apply_unit(const Tensor& x, const Unit& unit) {
  const std::string name = "conv" + std::to_string(unit.number);
  const Tensor y = linear(x, name + ".0", {.outputs = unit.outputs, .bias = false});
  return leaky_relu(batch_norm(y, name + ".1"), kSlope);
}

Tensor edge_conv(const Tensor& x, const Tensor& neighbours, std::initializer_list<Unit> units) {
  Tensor edges = edge_features(x, neighbours);
  for (const Unit& unit : units) edges = apply_unit(edges, unit);
  return max_over(edges, 3);
}

}  // namespace

Tensor dgcnn_cls(const Tensor& points, const BuiltinOptions& options) {
  Tensor x = channels_first(points);
  std::vector<Tensor> stages;
  for (const Unit& unit : {Unit{1, 64}, {2, 64}, {3, 128}, {4, 256}}) {
    x = edge_conv(x, nearest_neighbours(x, options.k), {unit});
    stages.push_back(x);
  }
  x = apply_unit(concat(stages), {5, 1024});
  x = concat({max_over(x, 2), mean_over(x, 2)});
  const auto finish = [&](const Tensor& y, const char* norm) {
    return dropout(leaky_relu(batch_norm(y, norm), kSlope), options.dropout);
  };
  x = finish(linear(x, "linear1", {.outputs = 512, .bias = false}), "bn6");
  x = finish(linear(x, "linear2", {.outputs = 256}), "bn7");
  return linear(x, "linear3", {.outputs = options.classes});
}

Tensor dgcnn_seg(const Tensor& points, const BuiltinOptions& options) {
  const Tensor x = channels_first(points);
  const std::int64_t channels = x.shape()[1];
  // Nine channels are S3DIS blocks, whose first graph is built on room coordinates.
  const Tensor first_graph =
      nearest_neighbours(x, options.k, channels == 9 ? 6 : 0, std::min<std::int64_t>(channels, 3));
  const Tensor x1 = edge_conv(x, first_graph, {{1, 64}, {2, 64}});
  const Tensor x2 = edge_conv(x1, nearest_neighbours(x1, options.k), {{3, 64}, {4, 64}});
  const Tensor x3 = edge_conv(x2, nearest_neighbours(x2, options.k), {{5, 64}});
  const Tensor local = concat({x1, x2, x3});
  const Tensor scene = max_over(apply_unit(local, {6, 1024}), 2);
  Tensor y = concat({repeat_per_point(scene, x.shape()[2]), local});
  y = dropout(apply_unit(apply_unit(y, {7, 512}), {8, 256}), options.dropout);
  return linear(y, "conv9", {.outputs = options.classes, .bias = false});
}

}  // namespace overspill::models
