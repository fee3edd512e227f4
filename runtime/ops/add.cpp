// The sum of two tensors of one size.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_add(const NodeView& n) {
  n.require(!n.has(2), "has too many operands");
  const Index count = n.units(0, kAnyFloats);
  n.expect(1, n.type(0).is_per_sample() ? kSampleFloats : kWeights, {count});
  return {{n.type(0).shape, Element::f32, n.type(0).scope, n.type(0).layout}};
}

void add_gradients(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  for (const ValueId input : n.node.inputs) back.add_gradient(input, dy);
}

void run_add(const Launch& k) {
  k(kernels::Add{k.from(0), k.from(1), k.to(), k.count(k.result())});
}

}  // namespace

Operators add_ops() {
  return {{"add", infer_add, add_gradients, run_add, any_format, by_elements}};
}

}  // namespace overspill::ops
