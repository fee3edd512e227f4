#include "passes/passes.hpp"

namespace overspill::passes {

ValueId expose(Graph& graph, ValueId id, ir::Role role, std::size_t index) {
  if (graph.values[id].role != ir::Role::temporary || graph.type(id).is_narrow()) {
    Builder b(graph);
    b.layer = "output";
    b.is_forward = role != ir::Role::input_gradient;
    id = b.add("copy", {id}, {}, {graph.type(id).stored_as(ir::Storage::f32)});
  }
  graph.values[id].role = role;
  graph.values[id].index = index;
  return id;
}

Graph expose_outputs(Graph graph) {
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    graph.outputs[i].value = expose(graph, graph.outputs[i].value, ir::Role::output, i);
  return graph;
}

}  // namespace overspill::passes
