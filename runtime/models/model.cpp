#include <fmt/format.h>

#include <stdexcept>

#include "models/access.hpp"

namespace overspill {

using ir::Access;

Shape Tensor::shape() const { return graph_->type(id_).shape; }

Model::Model() : graph_(std::make_shared<ir::Graph>()) {}

Tensor Model::input(const std::string& name, const Shape& sample_shape, DataType type) {
  ir::Type batched{sample_shape, type == DataType::int32 ? ir::Element::i32 : ir::Element::f32};
  batched.shape.insert(batched.shape.begin(), 1);
  const ir::ValueId id = graph_->add_input(name, std::move(batched));
  ++graph_->tensors_built;
  return Access::in(*this, id);
}

void Model::add_alias(const std::string& alias, const std::string& layer) {
  graph_->aliases[alias] = layer;
}

void Model::set_output(const Tensor& logits) {
  if (&Access::graph(logits) != graph_.get())
    throw std::invalid_argument("the output belongs to another model");
  const ir::Type& type = graph_->type(Access::id(logits));
  if (type.element != ir::Element::f32 || !type.has_channels_innermost()) {
    throw std::invalid_argument(fmt::format(
        "the output {} must be floats with the classes innermost in memory", type.describe()));
  }
  graph_->output = graph_->evaluation_output = Access::id(logits);
}

}  // namespace overspill
