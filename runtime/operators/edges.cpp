// The two operators that EdgeConv adds to ordinary layers.
#include "operators/edges.hpp"

namespace overspill {

using namespace operators;
using std::int32_t;

Incoming operators::emit_reverse_index(Tape& tape, SlotId neighbours,
                                       const kernels::EdgeShape& shape) {
  const Incoming incoming{tape.tiled_indices(shape.clouds * (shape.points + 1), sizeof(int32_t),
                                             {shape.points + 1, shape.k, true}),
                          tape.tiled_indices(shape.clouds * shape.points * shape.k, sizeof(int32_t),
                                             {shape.points * shape.k})};
  const auto workspace = [=](Index samples) {
    return kernels::ReverseNeighbours::workspace_bytes(samples * shape.clouds, shape.points,
                                                       shape.points * shape.k);
  };
  tape.emit({.name = "reverse neighbours",
             .reads = {neighbours},
             .writes = {incoming.starts, incoming.edges},
             .workspace = workspace,
             .run = [=](const Binding& b) {
               b.launch(kernels::ReverseNeighbours{
                   b.as<int32_t>(neighbours), b.as<int32_t>(incoming.starts),
                   b.as<int32_t>(incoming.edges), b.samples * shape.clouds, shape.points,
                   shape.points * shape.k, b.workspace});
             }});
  return incoming;
}

Forward EdgeFeatures::operator()(Tape& tape, const Operands& in) const {
  const kernels::EdgeShape s = shape;
  const bool swapped = centre_first;
  const SlotId y = tape.tiled(s.clouds * s.points * s.k * 2 * s.channels);
  tape.emit({.name = "edge_features", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
               b.launch(kernels::EdgeFeatures{b[in[0]], b.as<int32_t>(in[1]), b[y],
                                              b.samples * s.clouds, s.points, s.k, s.channels,
                                              swapped});
             }});
  return {y, [=](Tape& back, SlotId dy) {
            const Incoming incoming = emit_reverse_index(back, in[1], s);
            emit_gradient(
                back, in[0],
                {.name = "edge_features gradient", .reads = {dy, incoming.starts, incoming.edges}},
                [=](const Binding& b, float* dx) {
                  b.launch(kernels::EdgeFeaturesGradient{
                      b[dy], b.as<int32_t>(incoming.starts), b.as<int32_t>(incoming.edges), dx,
                      b.samples * s.clouds, s.points, s.k, s.channels, swapped});
                });
          }};
}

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
    const SlotId y = tape.tiled_indices(indices.elements(), sizeof(int32_t), {points});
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
  const kernels::EdgeShape edges{shape[0], points, shape[2], type.channels()};
  return Access::apply({x, neighbours},
                       {{edges.clouds, 2 * edges.channels, points, edges.k}, type.layout},
                       EdgeFeatures{edges});
}

}  // namespace overspill
