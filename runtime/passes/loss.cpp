#include "passes/passes.hpp"

namespace overspill::passes {

Graph add_loss(Graph graph, const ir::Type& logits, bool weighs_classes) {
  Builder b(graph);
  b.layer = graph.nodes.empty() ? "" : graph.nodes.back().layer;
  b.is_forward = false;
  const ops::Types results{logits, {{1}, ir::Element::f32, ir::Scope::batch}};
  Values made;
  if (graph.output_is_loss) {
    made = b.add_all("total_loss", {graph.output}, {}, results);
  } else {
    const Index classes = logits.channels();
    const auto labels = ir::Type::of_indices({logits.rows()}, {classes});
    Values inputs{graph.output, graph.add({labels, ir::Role::labels}, b.layer)};
    if (weighs_classes)
      inputs.push_back(
          graph.add({results[1].reshaped({classes}), ir::Role::class_weights}, b.layer));
    made = b.add_all("cross_entropy", inputs, {{"classes", classes}}, results);
  }
  graph.values[made[1]].role = ir::Role::loss;
  graph.gradients = {{graph.output, made[0]}};
  return graph;
}

Graph scale_loss(Graph graph) {
  Builder b(graph);
  b.layer = graph.nodes.back().layer;
  b.is_forward = false;
  for (ir::Gradient& gradient : graph.gradients)
    gradient.value = b.add("scale_loss", {gradient.value}, {}, {graph.type(gradient.value)});
  return graph;
}

}  // namespace overspill::passes
