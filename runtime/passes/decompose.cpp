#include "passes/passes.hpp"

namespace overspill::passes {

Graph decompose(Graph graph) {
  const auto simplify = [](const NodeView& n, Builder& b) {
    const auto rule = ops::operator_of(n.node).decompose;
    return rule != nullptr ? rule(n, b) : kAbsent;
  };
  for (bool has_changed = true; has_changed;) has_changed = rewrite(graph, simplify);
  return prune(std::move(graph));
}

}  // namespace overspill::passes
