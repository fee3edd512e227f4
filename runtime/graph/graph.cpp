#include "graph/graph.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

namespace overspill {
namespace graph {
namespace {

/// Also keeps later arithmetic on sizes from overflowing.
void check_size(const std::string& what, const Shape& shape, Index limit) {
  Index elements = 1;
  for (const Index size : shape) {
    if (size < 1) {
      throw std::invalid_argument(fmt::format("{} would be empty: {}", what, describe(shape)));
    }
    if (size > limit / elements) {
      throw std::invalid_argument(fmt::format("{} would be {}, past the limit of {} elements", what,
                                              describe(shape), limit));
    }
    elements *= size;
  }
}

}  // namespace

Index element_count(const Shape& shape) {
  Index elements = 1;
  for (const Index size : shape) elements *= size;
  return elements;
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string TensorType::describe() const {
  return fmt::format("[{}B, {}]", shape[0] == 1 ? "" : std::to_string(shape[0]),
                     fmt::join(shape.begin() + 1, shape.end(), ", "));
}

TensorType TensorType::with_channels(Index count) const {
  TensorType result{shape, Layout::channels_last};
  result.shape[1] = count;
  return result;
}

std::size_t Graph::declare(const Parameter& parameter) {
  constexpr Index kMostWeights = Index{1} << 36U;
  check_size(parameter.name, parameter.shape, kMostWeights);
  for (std::size_t id = 0; id < parameters.size(); ++id) {
    if (parameters[id].name != parameter.name) continue;
    if (parameters[id].shape == parameter.shape) return id;
    throw std::invalid_argument(fmt::format("{} is used with two shapes, {} and {}", parameter.name,
                                            describe(parameters[id].shape),
                                            describe(parameter.shape)));
  }
  parameters.push_back(parameter);
  return parameters.size() - 1;
}

std::vector<int> Graph::count_uses(std::initializer_list<std::size_t> results,
                                   bool in_training) const {
  std::vector<int> uses(tensors.size());
  for (const std::size_t id : side_norms) uses[id] = in_training ? 1 : 0;
  for (const std::size_t id : results) uses[id] = 1;
  for (std::size_t id = tensors.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const std::size_t operand : tensors[id].operands) ++uses[operand];
  }
  return uses;
}

Tensor Access::add(const std::shared_ptr<Graph>& graph, TensorNode node) {
  check_size(fmt::format("one sample's tensor at {}", node.layer), node.type.shape, kMostElements);
  graph->tensors.push_back(std::move(node));
  return {graph, graph->tensors.size() - 1};
}

Tensor Access::apply(const std::vector<Tensor>& operands, TensorType result, Operator lower,
                     const std::string& layer) {
  TensorNode applied{.type = std::move(result),
                     .layer = layer.empty() ? node(operands.front()).layer : layer,
                     .lower = std::move(lower)};
  for (const Tensor& operand : operands) {
    if (operand.graph_ != operands.front().graph_) {
      throw std::invalid_argument(
          fmt::format("{} and {} belong to different models", applied.layer, node(operand).layer));
    }
    applied.operands.push_back(operand.id_);
  }
  return add(operands.front().graph_, std::move(applied));
}

}  // namespace graph

Shape Tensor::shape() const { return graph::Access::node(*this).type.shape; }

Model::Model() : graph_(std::make_shared<graph::Graph>()) {}

Tensor Model::input(const std::string& name, const Shape& sample_shape, DataType type) {
  if (sample_shape.empty()) {
    throw std::invalid_argument(fmt::format("the input {} needs at least one axis", name));
  }
  graph::TensorType batched{.shape = sample_shape, .data_type = type};
  batched.shape.insert(batched.shape.begin(), 1);
  Tensor tensor = graph::Access::add(graph_, {.type = std::move(batched), .layer = name});
  graph_->inputs.push_back(graph::Access::id(tensor));
  return tensor;
}

void Model::add_alias(const std::string& alias, const std::string& layer) {
  graph_->aliases[alias] = layer;
}

void Model::set_output(const Tensor& logits) {
  if (&graph::Access::graph(logits) != graph_.get()) {
    throw std::invalid_argument("the output belongs to another model");
  }
  const graph::TensorType& type = graph::Access::node(logits).type;
  if (type.data_type != DataType::float32 || !type.channels_innermost()) {
    throw std::invalid_argument(fmt::format(
        "the output {} must be floats with the classes innermost in memory", type.describe()));
  }
  graph_->output = graph::Access::id(logits);
}

}  // namespace overspill
