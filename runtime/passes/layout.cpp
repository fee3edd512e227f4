#include "passes/passes.hpp"

namespace overspill::passes {

Graph resolve_layout(Graph graph) {
  // Views go last, since their types hold the layouts that a reshape starts from.
  rewrite(graph, [](const NodeView& n, Builder& b) {
    if (n.node.op != "reshape") return kAbsent;
    const ops::View elements = ops::View::of(n.type(0).shape, n.type(0).layout);
    return b.add("view", {ops::add_gather(b, n.in(0), elements)}, {}, {n.result()});
  });
  rewrite(graph, [](const NodeView& n, Builder& /*unused*/) {
    return n.node.op == "view" ? n.in(0) : kAbsent;
  });
  return graph;
}

}  // namespace overspill::passes
