// The two operators that EdgeConv adds to ordinary layers.
#include "operators/common.hpp"

namespace overspill {
namespace {

using namespace operators;
using std::int32_t;

struct EdgeFeatures {
  Index clouds;  ///< For each sample.
  Index points;
  Index k;
  Index channels;

  Forward operator()(Tape& tape, const Operands& in) const {
    const SlotId x = in[0];
    const SlotId neighbours = in[1];
    const SlotId y = tape.tiled(clouds * points * k * 2 * channels);
    tape.emit(
        {.name = "edge_features", .reads = in, .writes = {y}, .run = [=, *this](const Binding& b) {
           b.launch(kernels::EdgeFeatures{b[x], b.as<int32_t>(neighbours), b[y], b.samples * clouds,
                                          points, k, channels});
         }});
    return {y, [=, *this](Tape& back, SlotId dy) { backward(back, x, neighbours, dy); }};
  }

  void backward(Tape& tape, SlotId x, SlotId neighbours, SlotId dy) const {
    const SlotId starts = tape.tiled_indices(clouds * (points + 1), sizeof(int32_t));
    const SlotId edges = tape.tiled_indices(clouds * points * k, sizeof(int32_t));
    tape.emit({.name = "reverse neighbours",
               .reads = {neighbours},
               .writes = {starts, edges},
               .workspace =
                   [*this](Index samples) {
                     return kernels::ReverseNeighbours::workspace_bytes(samples * clouds, points,
                                                                        k);
                   },
               .run =
                   [=, *this](const Binding& b) {
                     b.launch(kernels::ReverseNeighbours{
                         b.as<int32_t>(neighbours), b.as<int32_t>(starts), b.as<int32_t>(edges),
                         b.samples * clouds, points, k, b.workspace});
                   }});
    emit_gradient(
        tape, x, {.name = "edge_features gradient", .reads = {dy, starts, edges}},
        [=, *this](const Binding& b, float* dx) {
          b.launch(kernels::EdgeFeaturesGradient{b[dy], b.as<int32_t>(starts), b.as<int32_t>(edges),
                                                 dx, b.samples * clouds, points, k, channels});
        });
  }
};

}  // namespace

Tensor nearest_neighbours(const Tensor& x, std::int64_t k, std::int64_t first_channel,
                          std::int64_t channels) {
  const Operand operand("nearest_neighbours", x);
  const TensorType type = operand.channels_last(3);
  const Index clouds = type.shape[0];
  const Index stride = type.channels();
  const Index points = type.shape[2];
  const Index compared = channels == 0 ? stride - first_channel : channels;
  operand.require(k <= points, "cannot find k = " + std::to_string(k) + " neighbours among " +
                                   std::to_string(points) + " points");
  operand.require(k > 0 && k <= kernels::kMostNeighbours,
                  "needs a k of 1 to 128, not " + std::to_string(k));
  operand.require(first_channel >= 0 && compared > 0 && compared <= stride - first_channel,
                  "does not have the channels that it is to compare");
  const TensorType indices{{clouds, points, k}, Layout::contiguous, DataType::int32};
  return Access::apply({x}, indices, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.tiled_indices(indices.elements(), sizeof(int32_t));
    tape.emit({.name = "nearest_neighbours",
               .reads = in,
               .writes = {y},
               .flops_per_sample = 3.0 * static_cast<double>(clouds * points * compared) *
                                   static_cast<double>(points),
               .workspace =
                   [=](Index samples) {
                     return kernels::NearestNeighbours::workspace_bytes(samples * clouds, points,
                                                                        compared);
                   },
               .run =
                   [=](const Binding& b) {
                     b.launch(kernels::NearestNeighbours{b[in[0]] + first_channel, stride,
                                                         b.as<int32_t>(y), b.samples * clouds,
                                                         points, compared, k, b.workspace});
                   }});
    return {y, {}};
  });
}

Tensor edge_features(const Tensor& x, const Tensor& neighbours) {
  const Operand operand("edge_features", x);
  const TensorType type = operand.channels_last(3);
  const Index points = type.shape[2];
  graph::TensorNode& indices = Access::node(neighbours);
  const Shape& shape = indices.type.shape;
  operand.require(indices.type.data_type == DataType::int32 && shape.size() == 3 &&
                      shape[0] == type.shape[0] && shape[1] == points,
                  "needs int32 neighbours of shape [B, " + std::to_string(points) + ", k], not " +
                      indices.type.describe());
  indices.index_limit = points;
  const EdgeFeatures edges{shape[0], points, shape[2], type.channels()};
  return Access::apply({x, neighbours},
                       {{edges.clouds, 2 * edges.channels, points, edges.k}, type.layout}, edges);
}

}  // namespace overspill
