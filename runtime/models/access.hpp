#pragma once

#include "ir/graph.hpp"
#include "overspill/model.hpp"

namespace overspill::ir {

/// The runtime's way into the public handles.
struct Access {
  static const std::shared_ptr<Graph>& share(const Model& model) { return model.graph_; }
  static Graph& graph(const Model& model) { return *model.graph_; }
  static Graph& graph(const Tensor& tensor) { return *tensor.graph_; }
  static ValueId id(const Tensor& tensor) { return tensor.id_; }
  /// Another value of the same model.
  static Tensor beside(const Tensor& tensor, ValueId id) { return {tensor.graph_, id}; }
  static Tensor in(const Model& model, ValueId id) { return {model.graph_, id}; }
};

}  // namespace overspill::ir
