#include "operators/general.hpp"

namespace overspill::operators {
namespace {

SlotId emit_batched(Tape& tape, const char* name, const BatchedProduct& p, SlotId first,
                    SlotId second) {
  const SlotId y = tape.tiled(p.batch * p.m * p.n);
  tape.emit({.name = name,
             .reads = {first, second},
             .writes = {y},
             .flops_per_sample =
                 2.0 * static_cast<double>(p.batch * p.m * p.n) * static_cast<double>(p.k),
             .workspace = [=](Index) { return kernels::MatMul::workspace_bytes(p.m, p.n, p.k); },
             .run =
                 [=](const Binding& b) {
                   b.launch(kernels::MatMul{b[first], p.transpose_first, b[second],
                                            p.transpose_second, b[y], p.m, p.n, p.k, false,
                                            b.workspace, b.samples * p.batch});
                 }});
  return y;
}

}  // namespace

Forward BatchedProduct::operator()(Tape& tape, const Operands& in) const {
  const SlotId a = in[0];
  const SlotId b = in[1];
  return {emit_batched(tape, "matmul", *this, a, b), [=, *this](Tape& back, SlotId dy) {
            const auto hand = [&](SlotId to, const BatchedProduct& product, SlotId first,
                                  SlotId second) {
              if (back.wants_gradient(to))
                back.add_gradient(to,
                                  emit_batched(back, "matmul gradient", product, first, second));
            };
            // Each gradient is stored as its operand is.
            if (transpose_first) {
              hand(a, {batch, k, m, n, transpose_second, true}, b, dy);
            } else {
              hand(a, {batch, m, k, n, false, !transpose_second}, dy, b);
            }
            if (transpose_second) {
              hand(b, {batch, n, k, m, true, transpose_first}, dy, a);
            } else {
              hand(b, {batch, k, n, m, !transpose_first, false}, a, dy);
            }
          }};
}

}  // namespace overspill::operators
