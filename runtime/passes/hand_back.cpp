// A parameter's gradient is written over the parameter, so that the host needs no second slot. As
// an update it is safe for the same reason that an optimiser's is: no plan reads an old version.
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {

Graph hand_back_gradients(Graph graph) {
  std::vector<ir::Gradient> handed;
  consume_gradients(graph, [&](Builder& b, const ir::Gradient& gradient) {
    const ir::Value& of = graph.values[gradient.of];
    if (of.role == ir::Role::input) {
      handed.push_back(
          {gradient.of, expose(graph, gradient.value, ir::Role::input_gradient, of.index)});
    } else {
      b.add_update("copy", {gradient.value}, {}, {gradient.of});
      handed.push_back({gradient.of, gradient.of});
    }
  });
  graph.gradients = std::move(handed);
  return graph;
}

}  // namespace overspill::passes
