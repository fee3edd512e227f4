// A `task` that the model's caller computes, in host memory. The executor hands it each tile, so
// there is no kernel.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_host(const NodeView& n) {
  n.require(static_cast<bool>(n.graph.host_function), "needs the program that made this model");
  n.require(n.has(0) && n.size("task", 0) >= 0 && n.node.attributes.contains("name") &&
                std::holds_alternative<std::string>(n.node.attributes.at("name")),
            "needs an operand and a name");
  Scope scope = Scope::batch;
  for (std::size_t i = 0; i < n.node.inputs.size(); ++i) {
    static_cast<void>(n.units(i, kAnyNumbers));
    scope = std::min(scope, n.type(i).scope);
  }
  return {{{n.size("elements")}, n.flag("integers") ? Element::i64 : Element::f32, scope}};
}

/// An input that the batch shares gets a term from each sample, so that the tiles add up on the
/// device.
void host_gradient(const NodeView& n, Backward& back) {
  Shape wanted;
  Types types;
  for (const Index i : n.sizes("differentiable", 0)) {
    if (!back.wants_gradient(n.in(i))) continue;
    wanted.push_back(i);
    types.push_back({n.type(i).shape, Element::f32, n.result().scope});
  }
  if (wanted.empty()) return;
  Values inputs = n.node.inputs;
  inputs.push_back(back.gradient(n.out()));
  const Values terms = back.add_all("host_gradient", inputs,
                                    with(n.node.attributes, {{"differentiable", wanted}}), types);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Type& own = n.type(wanted[i]);
    back.add_gradient(n.in(wanted[i]),
                      add_unbroadcast(back, terms[i], {own.elements()}, {1}, own.scope));
  }
}

void run_nothing(const Launch& /*unused*/) {}

}  // namespace

bool is_host_task(const ir::Node& node) { return node.op == "host" || node.op == "host_gradient"; }

Operators host_ops() {
  return {{"host", infer_host, host_gradient, run_nothing}, {"host_gradient", run_nothing}};
}

}  // namespace overspill::ops
