// The CTC loss of a sample, from the log-probabilities and targets of kernels::Ctc.
#include <algorithm>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_ctc(const NodeView& n) {
  const Index steps = n.size("steps");
  n.require(n.size("blank", 0) < n.size("classes"), "has a blank that is not among its classes");
  n.require(kernels::Ctc::scratch_floats(std::min<Index>(steps, 1 << 16)) <= ir::kMostElements,
            "has too many time steps");
  n.expect(0, kSampleFloats, {steps, n.size("classes")});
  n.expect(1, kSampleFloats, {2 + steps});
  return {{{1}}, {{steps, n.size("classes")}}};  // The loss, and its slopes.
}

Index ctc_workspace(const NodeView& n, Index samples) {
  return samples * kernels::Ctc::scratch_floats(n.size("steps")) * kFloatBytes;
}

void run_ctc(const Launch& k) {
  k(kernels::Ctc{k.x(0), k.x(1), k.y(0), k.y(1), k.scratch(), k.samples, k.size("steps"),
                 k.size("classes"), k.size("blank", 0)});
}

void ctc_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "combine", {n.out(1), back.gradient(n.out())},
            {{"function", "multiply"},
             {"sizes", Shape{n.type(0).elements()}},
             {"first", Shape{1}},
             {"second", Shape{0}}});
}

}  // namespace

Operators ctc_ops() { return {{"ctc", infer_ctc, ctc_gradient, run_ctc, ctc_workspace}}; }

}  // namespace overspill::ops
