#include <stdexcept>

#include "devices/team.hpp"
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
  graph = checked("attention", fuse_attention(std::move(graph)), observer);
  return checked("fusion", fuse(std::move(graph)), observer);
}

}  // namespace

ir::Storage storage_of(Precision precision) {
  return precision == Precision::fp16   ? ir::Storage::f16
         : precision == Precision::bf16 ? ir::Storage::bf16
                                        : ir::Storage::f32;
}

bool scales_loss(const Graph& graph, Precision precision) {
  return precision == Precision::fp16 && !graph.caller_owns_weights();
}

Values values_wanting_gradients(const Graph& graph) {
  Values found;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const ir::Value& value = graph.values[id];
    if ((value.role == ir::Role::parameter && graph.parameters[value.index].trainable) ||
        (graph.caller_owns_weights() && graph.inputs_wanting_gradients.contains(id)))
      found.push_back(id);
  }
  return found;
}

Graph training_graph(const Graph& model, const TrainerOptions& options, const Observer& observer) {
  Graph graph = forward_graph(model, observer);
  if (!graph.outputs.empty())
    graph = checked("outputs", expose_outputs(std::move(graph)), observer);
  graph = model.caller_owns_loss() ? checked("yield", add_yield(std::move(graph)), observer)
                                   : checked("loss",
                                             add_loss(std::move(graph), model.type(model.output),
                                                      !options.class_weights.empty()),
                                             observer);
  if (scales_loss(model, options.precision))
    graph = checked("scaling", scale_loss(std::move(graph)), observer);
  const Values wanted = values_wanting_gradients(graph);
  graph = checked("autodiff", differentiate(std::move(graph), wanted), observer);
  graph = checked("locality", improve_locality(std::move(graph)), observer);
  graph = checked("cast", cast(std::move(graph), storage_of(options.precision)), observer);
  graph = checked("chaining", chain_elementwise(std::move(graph)), observer);
  if (model.caller_owns_weights()) {
    graph = checked("hand_back", prune(hand_back_gradients(std::move(graph)), true), observer);
  } else {
    if (graph.gradients.empty())
      throw std::invalid_argument("the model's output depends on no trainable layer");
    graph = checked("optimiser", prune(add_optimiser(std::move(graph), options), true), observer);
    graph = checked("guard", guard_state(std::move(graph)), observer);
  }
  if (options.ranks) {
    graph = checked(
        "ranks",
        join_ranks(std::move(graph), options.ranks->count, options.batch_norm_group.has_value()),
        observer);
  }
  graph = checked("host_slots", give_host_slots(std::move(graph)), observer);
  return checked("bundling", bundle_small_nodes(std::move(graph)), observer);
}

Graph evaluation_graph(const Graph& model, Precision precision) {
  Graph graph = model;
  graph.output = model.evaluation_output;
  graph.outputs.clear();
  for (ir::Node& node : graph.nodes) {
    if (node.op == "batch_norm") node.attributes["measured"] = false;
    if (node.op == "assign") node = {"view", {}, {node.inputs[1]}, node.outputs, {}, node.layer};
    if (node.op == "dropout") node.attributes["probability"] = 0;
  }
  graph = prune(chain_elementwise(cast(forward_graph(std::move(graph), {}), storage_of(precision))),
                true);
  graph.output = expose(graph, graph.output, ir::Role::prediction);
  return checked("prediction", give_host_slots(std::move(graph)), {});
}

}  // namespace overspill::passes
