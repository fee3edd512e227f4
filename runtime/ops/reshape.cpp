// `view` gives the same bytes another shape and layout. `reshape` gives the same elements, in
// PyTorch's order, a row-major shape. The layout pass removes both.
#include "ops/shared.hpp"

namespace overspill::ops {

Operators reshape_ops() {
  const auto same_elements = +[](const NodeView& n) { return Types{n.type(0)}; };
  return {{"view", same_elements}, {"reshape", same_elements}};
}

}  // namespace overspill::ops
