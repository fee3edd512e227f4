#include <stdexcept>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

Graph checked(std::string_view pass, Graph graph, const Observer& observer) {
  ops::check(graph);
  if (observer) observer(pass, graph);
  return graph;
}

Graph forward_graph(Graph graph, const Observer& observer) {
  graph = checked("model", prune(std::move(graph)), observer);
  graph = checked("layout", resolve_layout(std::move(graph)), observer);
  graph = checked("decompose", decompose(std::move(graph)), observer);
  graph = checked("slicing", slice_weights(std::move(graph)), observer);
  return checked("fusion", fuse(std::move(graph)), observer);
}

Values trainable_values(const Graph& graph) {
  Values found;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const ir::Value& value = graph.values[id];
    if (value.role == ir::Role::parameter && graph.parameters[value.index].trainable)
      found.push_back(id);
  }
  return found;
}

}  // namespace

Graph training_graph(const Graph& model, const TrainerOptions& options, const Observer& observer) {
  Graph graph = forward_graph(model, observer);
  graph = checked(
      "loss", add_loss(std::move(graph), model.type(model.output), !options.class_weights.empty()),
      observer);
  const Values trainable = trainable_values(graph);
  graph = checked("autodiff", differentiate(std::move(graph), trainable), observer);
  if (graph.gradients.empty())
    throw std::invalid_argument("the model's output depends on no trainable layer");
  return checked("optimiser", prune(add_optimiser(std::move(graph), options), true), observer);
}

Graph evaluation_graph(const Graph& model) {
  Graph graph = model;
  graph.output = model.evaluation_output;
  for (ir::Node& node : graph.nodes) {
    if (node.op == "batch_norm") node.attributes["measured"] = false;
    if (node.op == "dropout") node.attributes["probability"] = 0;
  }
  graph = prune(forward_graph(std::move(graph), {}), true);
  if (graph.values[graph.output].role != ir::Role::temporary)  // It has another home, so copy it.
    graph.output = Builder(graph).add("function", {graph.output},
                                      {{"function", "affine"}, {"a", 1}, {"b", 0}});
  graph.values[graph.output].role = ir::Role::prediction;
  return checked("prediction", std::move(graph), {});
}

}  // namespace overspill::passes
