#include "importing/read_graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "overspill/import.hpp"

namespace overspill {
namespace importing {
namespace {

constexpr int kGraphVersion = 3;

void require_sound(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

/// For the numbers that JSON has none for.
std::optional<double> named_real(const Json& value) {
  if (value == "inf") return INFINITY;
  if (value == "-inf") return -INFINITY;
  return value == "nan" ? std::optional<double>(NAN) : std::nullopt;
}

ir::Element read_element(const Json& entry) {
  const std::string name = entry.value("element", entry.value("integers", false) ? "i32" : "f32");
  const auto* found = std::find(ir::kElementNames.begin(), ir::kElementNames.end() - 1, name);
  require_sound(found != ir::kElementNames.end() - 1, "a value has an unknown element type");
  return static_cast<ir::Element>(found - ir::kElementNames.begin());
}

/// For `redrawn`: as PyTorch starts linear layers, convolutions and norms, but with zero biases.
ir::Distribution usual_start(const std::string& name, const Shape& shape) {
  if (shape.size() < 2)
    return {.scale = name.ends_with("weight") || name.ends_with("running_var") ? 1.0F : 0.0F};
  double inputs = 1;
  for (std::size_t axis = 1; axis < shape.size(); ++axis)
    inputs *= static_cast<double>(shape[axis]);
  return {ir::Distribution::Kind::uniform, static_cast<float>(1 / std::sqrt(inputs))};
}

void declare_new(ir::Graph& graph, ir::Parameter parameter,
                 ir::Element element = ir::Element::f32) {
  const std::size_t before = graph.parameters.size();
  graph.declare(std::move(parameter), element);
  require_sound(graph.parameters.size() > before, "two parameters have one name");
}

void read_parameters(ir::Graph& graph, const Json& file) {
  for (const Json& entry : file.at("parameters")) {
    const std::string name = entry.at("name");
    const Shape shape = entry.at("shape");
    declare_new(graph, {name, shape, entry.value("channels_last", false) && shape.size() > 2,
                        usual_start(name, shape), entry.contains("group"),
                        entry.value("group", std::size_t{0}), entry.value("buffer", false)});
  }
  for (const Json& entry : file.at("constants")) {
    const Json& values = entry.is_array() ? entry : entry.at("values");
    const ir::Element element = entry.is_array() ? ir::Element::f32 : read_element(entry);
    require_sound(!values.empty() && element != ir::Element::i32, "a constant is empty, or of i32");
    ir::Parameter constant{.name = fmt::format("constant {}", graph.parameters.size()),
                           .shape = {std::ssize(values)},
                           .trainable = false};
    const auto append = [&](auto number) {
      const auto bytes = std::as_bytes(std::span(&number, 1));
      constant.constant.insert(constant.constant.end(), bytes.begin(), bytes.end());
    };
    for (const Json& value : values) {
      element == ir::Element::i64
          ? append(value.get<Index>())
          : append(
                static_cast<float>(named_real(value) ? *named_real(value) : value.get<double>()));
    }
    declare_new(graph, std::move(constant), element);
  }
}

ValueId read_input(ir::Graph& graph, const Json& entry, const Shape& order) {
  const Shape shape = entry.at("shape");
  ir::Type stored{{1}, read_element(entry)};
  require_sound(
      order.empty() || (stored.element == ir::Element::f32 && shape.size() <= ops::kMostViewAxes),
      "its input cannot take another order of axes");
  for (std::size_t i = 0; i < shape.size(); ++i)
    stored.shape.push_back(shape[order.empty() ? i : order[i]]);
  ops::Builder builder(graph);
  builder.layer = entry.at("name");
  const ValueId input = graph.add_input(builder.layer, stored);
  if (entry.value("gradient", false)) {
    require_sound(stored.element == ir::Element::f32, "only an input of f32 can have a gradient");
    graph.inputs_wanting_gradients.insert(input);
  }
  return order.empty() ? input : ops::add_gather(builder, input, ops::View::of(shape, order));
}

void read_nodes(const Json& nodes, ir::Graph& graph, ops::Values& numbered) {
  ops::Builder builder(graph);
  for (const Json& entry : nodes) {
    ir::Node node{.op = entry.at("op"),
                  .attributes = read_attributes(entry.value("attributes", Json::object())),
                  .layer = entry.at("layer"),
                  .needs_fp32 = entry.value("fp32", false)};
    const NodeView view(graph, node);
    for (const Json& input : entry.at("inputs")) {
      view.require(input.is_null() || input.get<std::size_t>() < numbered.size(),
                   "reads a tensor that comes after it");
      node.inputs.push_back(input.is_null() ? ir::kAbsent : numbered[input.get<std::size_t>()]);
    }
    numbered.push_back(add_checked(builder, node));
    if (entry.contains("shape")) builder.shape_last(entry["shape"], entry.value("layout", Shape()));
  }
}

/// With "classes" the result is logits, which lie innermost.
ValueId read_result(ir::Graph& graph, const ops::Values& numbered, const Json& entry) {
  const std::size_t number = entry.at(entry.contains("value") ? "value" : "tensor");
  require_sound(number < numbered.size() && graph.type(numbered[number]).is_per_sample(),
                "an output is not a result for each sample");
  const ir::Type& own = graph.type(numbered[number]);
  require_sound(own.element == ir::Element::f32 || own.element == ir::Element::boolean,
                "an output holds integers");
  Shape shape{1, own.elements()};
  if (entry.contains("classes")) {
    shape = entry.at("positions").get<Shape>();
    shape.insert(shape.begin(), {1, entry.at("classes")});
    ir::check_size("an output", shape);
  }
  require_sound(ir::element_count(shape) == own.elements(), "an output has the wrong size");
  ops::Builder builder(graph);
  builder.layer = "output";
  const ValueId result = builder.add("view", {numbered[number]});
  builder.shape_last(shape, ir::channels_last(shape.size()));
  return result;
}

void read_results(ir::Graph& graph, const ops::Values& numbered, const Json& file) {
  for (const Json& entry : file.value("outputs", Json::array())) {
    const std::size_t number = entry.at("value");
    require_sound(number < numbered.size(), "an output is not a value of the model");
    const ir::Output output{numbered[number], entry.value("gradient", false)};
    require_sound(!output.takes_gradient || graph.type(output.value).element == ir::Element::f32,
                  "only an output of f32 can take a gradient");
    graph.outputs.push_back(output);
  }
  if (file.contains("training")) {
    graph.output = read_result(graph, numbered, file.at("training"));
    graph.output_is_loss = !file.at("training").contains("classes");
  } else {
    require_sound(!graph.outputs.empty(), "the model has neither 'training' nor 'outputs'");
  }
  if (file.contains("training") || file.contains("evaluation"))
    graph.evaluation_output = read_result(graph, numbered, file.at("evaluation"));
}

void read_parsed(const Json& file, const Shape& input_order, ir::Graph& graph) {
  const int version = file.at("version");
  if (version > kGraphVersion)
    throw std::runtime_error("the model was exported by a later release of Overspill");
  read_parameters(graph, file);
  file.at(version < 2 ? "twins" : "tied_names").get_to(graph.tied_names);
  graph.norms = file.value("norms", std::set<std::string>());
  ops::Values numbered;
  for (std::size_t i = 0; version >= 2 && i < graph.parameters.size(); ++i)
    numbered.push_back(graph.parameters[i].value);
  for (const char* key : {"inputs", "targets"}) {
    for (const Json& entry : file.at(key))
      numbered.push_back(read_input(graph, entry, graph.inputs.empty() ? input_order : Shape()));
  }
  graph.target_inputs = file.at("targets").size();
  require_sound(graph.inputs.size() > graph.target_inputs, "the model has no input");
  version < 2 ? read_version1_steps(file.at("steps"), graph, numbered)
              : read_nodes(file.at("nodes"), graph, numbered);
  // A reordered input counts as one more tensor in the key, which keeps stored runs' masks.
  for (ir::Node& node : graph.nodes) {
    if (node.op == "dropout" && !input_order.empty()) ++std::get<Index>(node.attributes["key"]);
  }
  for (const std::string& norm : ops::measured_norms(graph)) graph.norms.insert(norm);
  for (const auto& tie : graph.tied_names) {
    const auto is_it = [&](const ir::Parameter& one) { return one.name == tie.second; };
    require_sound(version < 2 || tie.second.ends_with("num_batches_tracked") ||
                      std::any_of(graph.parameters.begin(), graph.parameters.end(), is_it),
                  "a tied name has no parameter");
  }
  read_results(graph, numbered, file);
}

}  // namespace

ops::Attributes read_attributes(const Json& object,
                                std::initializer_list<std::string_view> skipped) {
  ops::Attributes attributes;
  for (const auto& [key, value] : object.items()) {
    if (std::find(skipped.begin(), skipped.end(), key) != skipped.end()) continue;
    attributes[key] = named_real(value)           ? ir::Attribute(*named_real(value))
                      : value.is_boolean()        ? ir::Attribute(value.get<bool>())
                      : value.is_number_integer() ? ir::Attribute(value.get<Index>())
                      : value.is_number()         ? ir::Attribute(value.get<double>())
                      : value.is_string()         ? ir::Attribute(value.get<std::string>())
                                                  : ir::Attribute(value.get<Shape>());
  }
  return attributes;
}

ValueId add_checked(ops::Builder& builder, const ir::Node& node) {
  const ops::Operator* op = ops::find_operator(node.op);
  NodeView(builder.graph, node)
      .require(op != nullptr && op->infer != nullptr, "is unknown to this release");
  builder.act_for(node);
  return builder.add(node.op, node.inputs, node.attributes);
}

Model read_graph(const std::string& text, const Shape& input_order,
                 std::function<void(const HostTask&)> host_function) try {
  Model model;
  ir::Graph& graph = ir::Access::graph(model);
  graph.host_function = std::move(host_function);
  read_parsed(Json::parse(text), input_order, graph);
  graph.source = text;
  return model;
} catch (const Json::exception& problem) {
  throw std::invalid_argument(
      fmt::format("the model's description is damaged ({:.200})", problem.what()));
}

}  // namespace importing

Model parse_model(const std::string& description) { return importing::read_graph(description); }

Model parse_model(const std::string& description, std::function<void(const HostTask&)> compute) {
  return importing::read_graph(description, {}, std::move(compute));
}

}  // namespace overspill
