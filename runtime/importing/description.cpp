// Builds a model from its description, which docs/model-files.md specifies.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "importing/step.hpp"
#include "overspill/import.hpp"

namespace overspill {
namespace importing {
namespace {

constexpr int kDescriptionVersion = 1;

void require_sound(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

/// For `redrawn`: as PyTorch starts linear layers, convolutions and norms, but with zero biases.
graph::Distribution usual_start(const std::string& name, const Shape& shape) {
  if (shape.size() < 2)
    return {.scale = name.ends_with("weight") || name.ends_with("running_var") ? 1.0F : 0.0F};
  double inputs = 1;
  for (std::size_t axis = 1; axis < shape.size(); ++axis)
    inputs *= static_cast<double>(shape[axis]);
  return {graph::Distribution::Kind::uniform, static_cast<float>(1 / std::sqrt(inputs))};
}

void declare_parameters(graph::Graph& graph, const Json& description) {
  for (const Json& entry : description.at("parameters")) {
    graph::Parameter parameter{.name = entry.at("name"),
                               .shape = entry.at("shape"),
                               .trainable = entry.contains("group"),
                               .group = entry.value("group", std::size_t{0}),
                               .may_be_infinite = entry.value("buffer", false)};
    if (entry.value("channels_last", false) && parameter.shape.size() > 2)
      parameter.layout = graph::Layout::channels_last;
    parameter.start = usual_start(parameter.name, parameter.shape);
    const std::size_t id = graph.parameters.size();
    require_sound(graph.declare(parameter) == id, "two parameters have one name");
  }
  for (const Json& values : description.at("constants")) {
    graph::Parameter constant{.name = fmt::format("constant {}", graph.parameters.size()),
                              .trainable = false};
    for (const Json& value : values) constant.values.push_back(read_real(value));
    require_sound(!constant.values.empty(), "a constant is empty");
    constant.shape = {std::ssize(constant.values)};
    graph.parameters.push_back(std::move(constant));
  }
  description.at("twins").get_to(graph.twins);
}

Tensor add_input(Model& model, const Json& entry, const Shape& order) {
  const Shape shape = entry.at("shape");
  const DataType type = entry.value("integers", false) ? DataType::int32 : DataType::float32;
  if (order.empty()) return model.input(entry.at("name"), shape, type);
  require_sound(type == DataType::float32 && shape.size() <= operators::kMostViewAxes,
                "its input cannot take another order of axes");
  Shape stored;
  for (const Index axis : order) stored.push_back(shape[axis]);
  const Tensor input = model.input(entry.at("name"), stored);
  operators::View view{shape, Shape(shape.size())};
  Index stride = 1;
  for (std::size_t i = order.size(); i-- > 0; stride *= stored[i]) view.strides[order[i]] = stride;
  return graph::Access::apply({input}, {{1, stride}}, operators::Gather{view});
}

/// With "classes" the result is logits, which lie innermost.
std::size_t add_result(const Assembly& assembly, const Json& entry) {
  const std::size_t id = entry.at("tensor");
  require_sound(id < assembly.made.size() && id >= assembly.graph().inputs.size() &&
                    !assembly.made[id].shared,
                "an output is not a step's result for each sample");
  const Tensor& tensor = assembly.made[id].tensor;
  const graph::TensorType own = graph::Access::node(tensor).type;
  require_sound(own.data_type == DataType::float32, "an output holds integers");
  graph::TensorType type{{1, own.elements()}};
  if (entry.contains("classes")) {
    type = {entry.at("positions"), graph::Layout::channels_last};
    type.shape.insert(type.shape.begin(), {1, entry.at("classes")});
  }
  const Tensor result = retyped(tensor, type);
  require_sound(type.elements() == own.elements(), "an output has the wrong size");
  return graph::Access::id(result);
}

/// Lists only the last norm of each side branch, since a listed tensor cannot be fused away.
void find_side_norms(graph::Graph& graph, const std::vector<std::size_t>& measured) {
  std::vector<int> uses = graph.count_uses({graph.result(true)}, true);
  for (std::size_t i = measured.size(); i-- > 0;) {
    if (uses[measured[i]] > 0) continue;
    graph.side_norms.push_back(measured[i]);
    uses = graph.count_uses({graph.result(true)}, true);
  }
}

Model assemble_parsed(const Json& description, const Shape& input_order) {
  if (description.at("version").get<int>() > kDescriptionVersion)
    throw std::runtime_error("the model was exported by a later release of Overspill");
  Assembly assembly;
  graph::Graph& graph = assembly.graph();
  declare_parameters(graph, description);
  for (const char* key : {"inputs", "targets"}) {
    for (const Json& entry : description.at(key))
      assembly.made.push_back(
          {add_input(assembly.model, entry, assembly.made.empty() ? input_order : Shape()), false});
  }
  graph.target_inputs = description.at("targets").size();
  require_sound(graph.inputs.size() > graph.target_inputs, "the model has no input");

  Operations operations = general_steps();
  operations.merge(layer_steps());
  for (const Json& fields : description.at("steps")) {
    const Step step(assembly, fields);
    const auto found = operations.find(fields.at("op"));
    step.require(found != operations.end(), "is unknown to this release");
    assembly.made.push_back(found->second(step));
  }
  // A norm that no step measures keeps its count, as a frozen one does.
  for (const std::string& norm : description.value("norms", std::vector<std::string>())) {
    if (std::count(graph.counters.begin(), graph.counters.end(), norm + ".num_batches_tracked") ==
        0)
      graph.frozen_norms.insert(norm);
  }
  graph.output = add_result(assembly, description.at("training"));
  graph.output_is_loss = !description.at("training").contains("classes");
  graph.evaluation_output = add_result(assembly, description.at("evaluation"));
  find_side_norms(graph, assembly.measured_norms);
  return assembly.model;
}

}  // namespace

Model assemble(const std::string& description, const Shape& input_order) {
  try {
    Model model = assemble_parsed(Json::parse(description), input_order);
    graph::Access::share(model)->description = description;
    return model;
  } catch (const Json::exception& problem) {
    throw std::invalid_argument(
        fmt::format("the model's description is damaged ({:.200})", problem.what()));
  }
}

}  // namespace importing

Model parse_model(const std::string& description) { return importing::assemble(description); }

}  // namespace overspill
