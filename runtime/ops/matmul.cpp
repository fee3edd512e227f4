// `batch` products of [m, k] and [k, n] for each sample, or once if the batch shares both. A
// transposed operand is stored the other way.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_matmul(const NodeView& n) {
  const int kind = n.type(0).is_per_sample() ? kSampleFloats : kWeights;
  n.expect(0, kind, {n.size("batch"), n.size("m"), n.size("k")});
  n.expect(1, kind, {n.size("batch"), n.size("k"), n.size("n")});
  return {{{n.size("batch"), n.size("m"), n.size("n")}, Element::f32, n.type(0).scope}};
}

Index matmul_workspace(const NodeView& n, Index samples) {
  return product_workspace(n,
                           {.m = n.size("m"),
                            .n = n.size("n"),
                            .k = n.size("k"),
                            .batch = (n.result().is_per_sample() ? samples : 1) * n.size("batch")});
}

Cost matmul_cost(const NodeView& n) {
  if (!n.result().is_per_sample()) return {};
  return {2.0 * static_cast<double>(n.result().elements()) * static_cast<double>(n.size("k")), 0,
          true};
}

void run_matmul(const Launch& k) {
  k(kernels::MatMul{k.from(0), k.flag("transpose_first"), k.from(1), k.flag("transpose_second"),
                    k.to(), k.size("m"), k.size("n"), k.size("k"), false, k.workspace,
                    k.copies(k.result()) * k.size("batch")});
}

/// Each gradient is stored as its operand is.
void matmul_gradient(const NodeView& node, Backward& back) {
  const auto hand = [&](ValueId to, Values operands, const char* m, const char* n, const char* k,
                        bool transpose_first, bool transpose_second) {
    back.emit(to, "matmul", std::move(operands),
              {{"batch", node.size("batch")},
               {"m", node.size(m)},
               {"n", node.size(n)},
               {"k", node.size(k)},
               {"transpose_first", transpose_first},
               {"transpose_second", transpose_second}});
  };
  const ValueId a = node.in(0);
  const ValueId b = node.in(1);
  const ValueId dy = back.gradient(node.out());
  const bool first = node.flag("transpose_first");
  const bool second = node.flag("transpose_second");
  first ? hand(a, {b, dy}, "k", "m", "n", second, true)
        : hand(a, {dy, b}, "m", "k", "n", false, !second);
  second ? hand(b, {dy, a}, "n", "k", "m", true, first)
         : hand(b, {a, dy}, "k", "n", "m", !first, false);
}

}  // namespace

Index product_workspace(const NodeView& n, const kernels::MatMul& p) {
  using kernels::MatMul;
  return (n.graph.hardware == ir::Hardware::hopper
              ? MatMul::hopper_workspace_bytes(p.m, p.n, p.k, p.batch)
              : MatMul::workspace_bytes(p.m, p.n, p.k)) +
         (n.type(0).is_narrow() ? MatMul::widening_bytes(p.m, p.n, p.k, p.batch) : 0);
}

Operators matmul_ops() {
  return {{"matmul", infer_matmul, matmul_gradient, run_matmul, matmul_workspace, matmul_cost,
           product_format}};
}

}  // namespace overspill::ops
