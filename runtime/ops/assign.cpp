// Gives a buffer, its first input, the values of its second. The step itself reads the old ones
// throughout, since the `guard` pass moves the write to the end.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_assign(const NodeView& n) {
  n.expect(1, kWeights, {n.units(0, kWeights)});
  const ir::Value& target = n.graph.values[n.in(0)];
  n.require(target.role == ir::Role::parameter && n.in(0) != n.in(1) &&
                !n.graph.parameters[target.index].trainable &&
                n.graph.parameters[target.index].constant.empty(),
            "needs a buffer, and other values for it");
  return {n.type(1)};
}

ValueId decompose_assign(const NodeView& n, Builder& b) {
  b.add_update("write_buffer", {n.in(1)}, {}, {n.in(0)});
  return n.in(1);
}

/// From the values, and perhaps the loss.
void run_write_buffer(const Launch& k) {
  k(kernels::Assign{k.x(0), k.updated(0), k.type(0).elements(), k.x(1)});
}

}  // namespace

Operators assign_ops() {
  return {{"assign", infer_assign, decompose_assign}, {"write_buffer", run_write_buffer}};
}

}  // namespace overspill::ops
