#include "operators/fusion.hpp"

#include <algorithm>

#include "operators/fusable.hpp"

namespace overspill::operators {
namespace {

using graph::TensorNode;

/// Visits tensors in order. Each may take over an operand that nothing else uses.
class Fuser {
 public:
  explicit Fuser(graph::Graph& graph)
      : graph_(graph), uses_(graph.count_uses({graph.result(true), graph.result(false)}, true)) {}

  void run() {
    for (std::size_t id = 0; id < graph_.tensors.size(); ++id) {
      if (uses_[id] == 0) continue;
      TensorNode& node = graph_.tensors[id];
      const graph::Operator own = node.lower;
      if (const auto* linear = own.target<Linear>()) fuse_linear(node, *linear);
      if (const auto* norm = own.target<Norm>()) fuse_norm(node, *norm);
      if (own.target<Sum>() != nullptr) fuse_sum(node);
      if (const auto* rectifier = own.target<Rectifier>()) fuse_activation(node, rectifier->slope);
      if (const auto* maximum = own.target<MaxOver>()) fuse_maximum(node, *maximum);
      if (const auto* pool = own.target<MaxPool>()) fuse_pooling(node, *pool, pool->channels);
    }
  }

 private:
  TensorNode& operand(const TensorNode& node, std::size_t which = 0) {
    return graph_.tensors[node.operands[which]];
  }

  /// The operator that makes an operand, if it is of this kind and `node` is its one user.
  template <class Kind>
  const Kind* sole(const TensorNode& node, std::size_t which = 0) {
    return uses_[node.operands[which]] == 1 ? operand(node, which).lower.target<Kind>() : nullptr;
  }

  /// Taking over a norm delays it, which could reorder the updates of one that is called twice.
  [[nodiscard]] bool can_wait(const NormLayer& layer) const {
    return std::count(graph_.counters.begin(), graph_.counters.end(),
                      layer.name + ".num_batches_tracked") <= 1;
  }

  const Norm* sole_norm(const TensorNode& node, std::size_t which = 0) {
    const Norm* norm = sole<Norm>(node, which);
    return norm != nullptr && can_wait(norm->layer) ? norm : nullptr;
  }

  /// A norm that has taken over nothing yet.
  const Norm* bare_norm(const TensorNode& node, std::size_t which) {
    const Norm* norm = sole_norm(node, which);
    return norm != nullptr && norm->slope == kNoActivation &&
                   operand(node, which).operands.size() == 1
               ? norm
               : nullptr;
  }

  const EdgeConv* normed_edges(const TensorNode& node) {
    const auto* edges = sole<EdgeConv>(node);
    return edges != nullptr && edges->norm && can_wait(*edges->norm) && !edges->takes_maximum
               ? edges
               : nullptr;
  }

  void take_over(TensorNode& node, graph::Operator fused) {
    node.operands = operand(node).operands;
    node.lower = std::move(fused);
  }

  void fuse_linear(TensorNode& node, const Linear& linear) {
    if (linear.outputs() != graph_.parameters[linear.weights.weight].shape[0]) return;  // A slice.
    TensorNode& input = operand(node);
    const auto* features = sole<EdgeFeatures>(node);
    const auto* joined = sole<Concat>(node);
    if (features != nullptr && linear.inputs == 2 * features->shape.channels) {
      kernels::EdgeShape shape = features->shape;
      node.operands.push_back(input.operands[1]);
      input.type = {{shape.clouds, 2 * linear.outputs(), shape.points}, Layout::channels_last};
      input.layer = node.layer;
      input.operands.pop_back();
      input.lower =
          EdgeTerms{linear.weights, shape.channels, linear.outputs(), features->centre_first};
      shape.channels = linear.outputs();
      node.lower = EdgeConv{shape};
    } else if (joined != nullptr && joined->rows == linear.rows) {
      hoist_repeats(node, linear);
    }
  }

  void hoist_repeats(TensorNode& node, const Linear& linear) {
    BroadcastLinear fused{linear, 0};
    std::vector<std::size_t> operands = operand(node).operands;
    std::size_t repeated = 0;
    for (std::size_t& id : operands) {
      const TensorNode& part = graph_.tensors[id];
      const Index channels = part.type.elements() / linear.rows;
      const auto* repeat = part.lower.target<Repeat>();
      const bool per_cloud = repeat != nullptr && repeat->axis.columns == channels &&
                             (repeated == 0 || repeat->axis.groups == fused.clouds);
      fused.parts.push_back({channels, per_cloud});
      if (!per_cloud) continue;
      ++repeated;
      fused.clouds = repeat->axis.groups;
      id = part.operands[0];
    }
    if (repeated == 0 || repeated == operands.size()) return;
    node.operands = operands;
    node.lower = fused;
  }

  void fuse_norm(TensorNode& node, const Norm& norm) {
    const auto* edges = sole<EdgeConv>(node);
    if (edges != nullptr && !edges->norm && edges->shape.channels == norm.layer.channels)
      take_over(node, EdgeConv{edges->shape, norm.layer});
  }

  void fuse_sum(TensorNode& node) {
    const std::size_t which = bare_norm(node, 0) != nullptr ? 0 : 1;
    const Norm* norm = bare_norm(node, which);
    if (norm == nullptr) return;
    Norm fused = *norm;
    std::size_t residual = node.operands[1 - which];
    const Norm* other = bare_norm(node, 1 - which);
    if (other != nullptr && other->layer.channels == norm->layer.channels) {
      fused.residual_layer = other->layer;
      residual = graph_.tensors[residual].operands[0];
    }
    node.layer = operand(node, which).layer;
    node.operands = {operand(node, which).operands[0], residual};
    node.lower = fused;
  }

  template <class Kind>
  bool add_activation(TensorNode& node, const Kind* before, float slope) {
    if (before == nullptr || before->slope != kNoActivation) return false;
    Kind fused = *before;
    fused.slope = slope;
    take_over(node, fused);
    return true;
  }

  void fuse_activation(TensorNode& node, float slope) {
    if (add_activation(node, sole_norm(node), slope) ||
        add_activation(node, normed_edges(node), slope))
      return;
    if (!add_activation(node, sole<Linear>(node), slope))
      add_activation(node, sole<Convolution>(node), slope);
  }

  void fuse_maximum(TensorNode& node, const MaxOver& maximum) {
    const EdgeConv* edges = normed_edges(node);
    if (edges != nullptr && maximum.axis.columns == edges->shape.channels &&
        maximum.axis.group == edges->shape.k) {
      return take_over(node, EdgeConv{edges->shape, edges->norm, edges->slope, true});
    }
    fuse_pooling(node, maximum, maximum.axis.columns);
  }

  template <class Maximum>
  void fuse_pooling(TensorNode& node, const Maximum& maximum, Index columns) {
    const Norm* norm = sole_norm(node);
    if (norm != nullptr && norm->layer.channels == columns && operand(node).operands.size() == 1) {
      take_over(node, PooledNorm<Maximum>{norm->layer, norm->slope, maximum});
    }
  }

  graph::Graph& graph_;
  std::vector<int> uses_;
};

}  // namespace

graph::Graph fuse(graph::Graph graph) {
  Fuser(graph).run();
  return graph;
}

}  // namespace overspill::operators
