// The same numbers in another value, or over the one that the node updates. A `cast` is a copy
// that changes their format, and that a chain may take over.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

void copy_gradient(const NodeView& n, Backward& back) {
  back.add_gradient(n.in(0), back.gradient(n.out()));
}

void run_copy(const Launch& k) {
  const Index words = k.copies(k.type(0)) * k.type(0).words();
  k(kernels::CopyColumns{k.from(0), words, k.node.updates.empty() ? k.to() : k.updated(0), words, 1,
                         words});
}

}  // namespace

Operators copy_ops() {
  return {{"copy", copy_gradient, run_copy, any_format, by_elements},
          {"cast", run_copy, by_elements}};
}

}  // namespace overspill::ops
