// The same bytes in another value, or over the one that the node updates.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

void copy_gradient(const NodeView& n, Backward& back) {
  back.add_gradient(n.in(0), back.gradient(n.out()));
}

/// In words of four bytes, which the kernel copies whatever they hold.
void run_copy(const Launch& k) {
  const Index words = k.copies(k.type(0)) * k.type(0).bytes() / kFloatBytes;
  k(kernels::CopyColumns{k.x(0), words, k.node.updates.empty() ? k.y() : k.updated(0), words, 1,
                         words});
}

}  // namespace

Operators copy_ops() { return {{"copy", copy_gradient, run_copy}}; }

}  // namespace overspill::ops
