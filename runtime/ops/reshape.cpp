// `view` gives the same bytes another shape and layout. `reshape` gives the same elements, in PyTorch's
// order, a row-major shape. The layout pass removes both, and leaves a `transpose` where memory moves.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_same_elements(const NodeView& n) { return {n.type(0)}; }

void run_transpose(const Launch& k) {
  const Index rows = k.size("rows");
  const Index columns = k.size("columns");
  k(kernels::Transpose{k.x(0), k.y(), k.count(k.result()) / rows / columns, rows, columns});
}

void transpose_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "transpose", {back.gradient(n.out())}, {{"rows", n.size("columns")}, {"columns", n.size("rows")}});
}

}  // namespace

Operators reshape_operators() {
  return {{.name = "view", .infer = infer_same_elements},
          {.name = "reshape", .infer = infer_same_elements},
          {.name = "transpose", .gradient = transpose_gradient, .run = run_transpose}};
}

}  // namespace overspill::ops
