// A function of each element, with the parameters `a` and `b`. If `detached`, it passes no
// gradient.
#include "ops/chain.hpp"
#include "ops/region.hpp"

namespace overspill::ops {
namespace {

using kernels::UnaryOp;

Types infer_function(const NodeView& n) {
  static_cast<void>(kernels::Function{unary_op(n), n.real("a"), n.real("b")});
  n.require(!n.has(1), "has too many operands");
  static_cast<void>(n.units(0, kAnyFloats));
  return {{n.type(0).shape, Element::f32, n.type(0).scope, n.type(0).layout}};
}

/// `function_gradient` is its second input times the slope at its first.
void function_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  if (unary_op(n) != UnaryOp::affine)
    return back.emit(n.in(0), "function_gradient", {n.in(0), dy}, n.node.attributes);
  if (n.real("a") == 1) return back.add_gradient(n.in(0), dy);
  back.emit(n.in(0), "function", {dy}, with(n.node.attributes, {{"b", 0}}));
}

/// As under autocast, results that can leave the range of 16 bits have 32.
Casting function_casting(const NodeView& n) {
  const UnaryOp op = unary_op(n);
  const bool is_wide = op == UnaryOp::power || op == UnaryOp::exp || op == UnaryOp::log ||
                       op == UnaryOp::expm1 || op == UnaryOp::log1p;
  return {is_wide ? Casting::Results::wide : Casting::Results::follow};
}

}  // namespace

Operators function_ops() {
  return {{"function", infer_function, function_gradient, run_step, function_casting, by_elements},
          {"function_gradient", run_step, any_format, by_elements}};
}

}  // namespace overspill::ops
