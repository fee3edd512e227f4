// Version 1 listed steps, with their fields beside their operands. Its layers named their
// parameters in fields, and some of its operators had other names.
#include <fmt/format.h>

#include "importing/read_graph.hpp"
#include "passes/passes.hpp"

namespace overspill::importing {
namespace {

/// The parameter that a field names, which has `rows` rows unless that is zero.
ValueId named_parameter(const NodeView& step, const char* key, Index rows = 0) {
  step.require(step.size(key, 0) < std::ssize(step.graph.parameters),
               "names a parameter that there is not");
  const ir::Parameter& named = step.graph.parameters[step.size(key, 0)];
  if (rows > 0 && (named.shape.empty() || named.shape[0] != rows))
    step.refuse(fmt::format("cannot take {}, which is {}", named.name, ir::describe(named.shape)));
  return named.value;
}

/// Makes a node of a step. Returns how many tensors release 1 made for it, since it took their
/// count for the key of a dropout's masks.
Index upgrade_step(const ir::Graph& graph, ir::Node& node, Index tensors_before) {
  const NodeView step(graph, node);
  const std::string op = node.op;
  const auto set = [&](const ops::Attributes& more) {
    node.attributes = ops::with(node.attributes, more);
  };
  const auto take_parameters = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (node.attributes.contains(key)) node.inputs.push_back(named_parameter(step, key));
      node.attributes.erase(key);
    }
  };
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    static_cast<void>(
        step.units(i, op == "floats" ? ops::kPerSample | ops::kInt32 : ops::kAnyFloats));
  Index tensors = op == "dropout" || op == "neighbours" || op == "edges" ? 2 : 1;
  if (op == "floats") set({{"to", "f32"}});
  if (op == "repeat") set({{"scale", 1}});
  if (op == "lookup" || op == "embedding") set({{"first", 0}});
  if (op == "edges") set({{"clouds", 1}});
  if (op == "neighbours") set({{"first_channel", 0}, {"compared", step.size("channels")}});
  if (op == "dropout")
    set({{"key", tensors_before + 1}, {"channels", step.type(0).elements()}, {"positions", 1}});
  if (op == "depthwise" || op == "max_pool") {
    const bool pools = op == "max_pool";
    const Index image =
        step.product({ops::read_slide(step, "down", pools).input,
                      ops::read_slide(step, "across", pools).input, step.size("channels")});
    set({{"images", step.units(0, ops::kSampleFloats, image)}});
  }
  if (op == "embedding") {
    node.inputs.insert(node.inputs.begin(), named_parameter(step, "weight", step.size("rows")));
    tensors = 2 * passes::slice_count(step.size("rows"), step.size("columns")) - 1;
  }
  if (op == "linear" && node.attributes.contains("weight")) {
    const Index slices = passes::slice_count(step.size("outputs"), step.size("inputs"));
    tensors = slices > 1 ? slices + 1 : 1;
  }
  if (op == "linear" || op == "convolution" || op == "batch_norm")
    take_parameters({"weight", "bias", "mean", "variance"});
  if (op == "batch_norm")
    set({{"measured", step.choice("mode", {"measured", "frozen", "evaluation"}) == 0}});
  static const std::map<std::string, std::string> renamed{{"floats", "convert"},
                                                          {"normalize", "normalize_rows"},
                                                          {"embedding", "lookup"},
                                                          {"convolution", "conv2d"},
                                                          {"edges", "edge_features"}};
  if (renamed.contains(op)) node.op = renamed.at(op);
  return tensors;
}

}  // namespace

void read_version1_steps(const Json& steps, ir::Graph& graph, ops::Values& numbered) {
  ops::Builder builder(graph);
  Index tensors = std::ssize(numbered);
  for (const Json& fields : steps) {
    ir::Node node{.op = fields.at("op"),
                  .attributes = read_attributes(fields, {"op", "layer", "in"}),
                  .layer = fields.at("layer")};
    const NodeView step(graph, node);
    for (const std::size_t number : fields.at("in")) {
      step.require(number < numbered.size(), "reads a tensor that comes after it");
      node.inputs.push_back(numbered[number]);
    }
    tensors += upgrade_step(graph, node, tensors);
    numbered.push_back(node.op == "parameter" ? named_parameter(step, "parameter")
                                              : add_checked(builder, node));
    if (node.op == "batch_norm" && fields.at("mode") == "frozen")
      graph.norms.insert(ops::norm_name(step));
  }
}

}  // namespace overspill::importing
