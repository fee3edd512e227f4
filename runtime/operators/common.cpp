#include "operators/common.hpp"

#include <cmath>
#include <stdexcept>

namespace overspill::operators {

Operand::Operand(std::string operation, const Tensor& x)
    : operation_(std::move(operation)), place_(Access::node(x).layer), type_(Access::node(x).type) {
  require(type_.data_type == DataType::float32, "needs floats, not integers");
}

void Operand::require(bool holds, const std::string& need) const {
  if (holds) return;
  throw std::invalid_argument(operation_ + ", given " + type_.describe() + " from " + place_ +
                              ", " + need);
}

TensorType Operand::channels_last(std::size_t rank) const {
  require(rank == 0 || type_.shape.size() == rank, "needs " + std::to_string(rank) + " axes");
  require(type_.channels_innermost(), "needs the channels innermost; apply channels_first first");
  return type_.with_channels(type_.channels());
}

Weights declare_weights(const Tensor& x, const std::string& name, const Shape& shape, bool bias,
                        Init init) {
  using Kind = graph::Distribution::Kind;
  double taps = 1;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) taps *= static_cast<double>(shape[axis]);
  const auto inverse_root = [&](Index channels) {
    return static_cast<float>(1 / std::sqrt(static_cast<double>(channels) * taps));
  };
  graph::Distribution weights{Kind::uniform, inverse_root(shape[1])};
  graph::Distribution biases = weights;
  if (init != Init::uniform_fan_in) {
    weights = {Kind::normal,
               init == Init::small_normal ? 0.01F : std::sqrt(2.0F) * inverse_root(shape[0])};
    biases = {};
  }
  graph::Graph& graph = Access::graph(x);
  Weights result{graph.declare({name + ".weight", shape, Layout::channels_last, weights}), {}};
  if (bias) result.bias = graph.declare({name + ".bias", {shape[0]}, Layout::contiguous, biases});
  return result;
}

Operands present(std::initializer_list<std::optional<SlotId>> slots) {
  Operands result;
  for (const auto& slot : slots) {
    if (slot) result.push_back(*slot);
  }
  return result;
}

}  // namespace overspill::operators
