#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {

Graph add_yield(Graph graph) {
  ir::Node yield{.op = "yield", .layer = "output", .is_forward = false};
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const ValueId output = graph.outputs[i].value;
    yield.inputs.push_back(output);
    if (!graph.outputs[i].takes_gradient) continue;
    yield.outputs.push_back(
        graph.add({graph.type(output), ir::Role::output_gradient, i}, yield.layer));
    graph.gradients.push_back({output, yield.outputs.back()});
  }
  if (graph.caller_owns_weights()) {
    for (const ir::Node& node : graph.nodes)
      yield.inputs.insert(yield.inputs.end(), node.updates.begin(), node.updates.end());
  }
  graph.nodes.push_back(std::move(yield));
  return graph;
}

}  // namespace overspill::passes
