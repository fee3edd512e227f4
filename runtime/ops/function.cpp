// A function of each element, with the parameters `a` and `b`. If `detached`, it passes no
// gradient.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::UnaryOp;

UnaryOp unary_op(const NodeView& n) {
  return static_cast<UnaryOp>(n.choice(
      "function", {"affine", "clamp", "clip", "power", "exp", "log", "tanh", "sigmoid", "softplus",
                   "silu", "gelu", "gelu_tanh", "erf", "abs", "sin", "cos", "floor"}));
}

kernels::Function function_of(const NodeView& n) { return {unary_op(n), n.real("a"), n.real("b")}; }

Types infer_function(const NodeView& n) {
  static_cast<void>(function_of(n));
  n.require(!n.has(1), "has too many operands");
  static_cast<void>(n.units(0, kAnyFloats));
  return {{n.type(0).shape, Element::f32, n.type(0).scope, n.type(0).layout}};
}

/// With a second input, that times the function's slope.
void run_function(const Launch& k) {
  k(kernels::Apply{function_of(k), k.x(0), k.x(1), k.y(), k.count(k.result())});
}

void function_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  if (unary_op(n) != UnaryOp::affine)
    return back.emit(n.in(0), "function_gradient", {n.in(0), dy}, n.node.attributes);
  if (n.real("a") == 1) return back.add_gradient(n.in(0), dy);
  back.emit(n.in(0), "function", {dy}, with(n.node.attributes, {{"b", 0}}));
}

}  // namespace

Operators function_ops() {
  return {{"function", infer_function, function_gradient, run_function},
          {"function_gradient", run_function}};
}

}  // namespace overspill::ops
