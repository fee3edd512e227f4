#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

ValueId to_row_major(const NodeView& n, Builder& b) {
  const ir::Type& from = n.type(0);
  Shape stored;
  Shape places(from.layout.size());  // Of each axis, in memory.
  for (const Index axis : from.layout) {
    places[axis] = std::ssize(stored);
    stored.push_back(from.shape[axis]);
  }
  const ops::View view = ops::View::of(stored).permuted(places);
  if (view.merged().strides == Shape{1}) return n.in(0);
  if (from.element != ir::Element::f32 || from.layout != ir::channels_last(stored.size()))
    return ops::add_gather(b, n.in(0), view);
  return b.add("transpose", {n.in(0)},
               {{"rows", from.rows() / from.shape[0]}, {"columns", from.channels()}}, {n.result()});
}

}  // namespace

Graph resolve_layout(Graph graph) {
  // Views go last, since their types hold the layouts that a reshape starts from.
  rewrite(graph, [](const NodeView& n, Builder& b) {
    if (n.node.op != "reshape") return kAbsent;
    return b.add("view", {to_row_major(n, b)}, {}, {n.result()});
  });
  rewrite(graph, [](const NodeView& n, Builder& /*unused*/) {
    return n.node.op == "view" ? n.in(0) : kAbsent;
  });
  return graph;
}

}  // namespace overspill::passes
