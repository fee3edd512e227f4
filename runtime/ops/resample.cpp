// A sparse linear map of the middle axis of [any, group, columns], to `outputs`. The other inputs
// are tables for kernels::MixRows: the map's, and its transpose's.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Index resample_taps(const NodeView& n) { return n.units(1, kWeights, 2 * n.size("outputs")); }

Types infer_resample(const NodeView& n) {
  n.require(resample_taps(n) > 0 && n.units(2, kWeights, 2 * n.size("group")) > 0,
            "needs its two tables");
  return {{{n.units(0, kSampleFloats, n.product({n.size("group"), n.size("columns")})),
            n.size("outputs"), n.size("columns")}}};
}

Cost resample_cost(const NodeView& n) { return {0, n.result().bytes() * resample_taps(n)}; }

void run_resample(const Launch& k) {
  const Index group = k.size("group");
  const Index columns = k.size("columns");
  k(kernels::MixRows{k.from(0), k.x(1), k.to(), k.count(k.type(0)) / group / columns, group,
                     k.size("outputs"), resample_taps(k), columns});
}

void resample_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "resample", {back.gradient(n.out()), n.in(2), n.in(1)},
            with(n.node.attributes, {{"group", n.size("outputs")}, {"outputs", n.size("group")}}));
}

}  // namespace

Operators resample_ops() {
  return {{"resample", infer_resample, resample_gradient, run_resample, resample_cost, any_format}};
}

}  // namespace overspill::ops
