// A convolution that keeps its channels apart. Its weight is [taps, channels].
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

kernels::DepthwiseShape depthwise_tile(const NodeView& n, Index samples) {
  kernels::DepthwiseShape s = read_windows(n, false);
  s.images *= samples;
  return s;
}

Types infer_depthwise(const NodeView& n) {
  const kernels::DepthwiseShape s = depthwise_tile(n, 1);
  n.expect(0, kSampleFloats, {s.images, s.down.input, s.across.input, s.channels});
  n.expect(1, kWeights, {s.taps(), s.channels});
  return {{{s.images, s.down.output, s.across.output, s.channels}}};
}

Cost depthwise_cost(const NodeView& n) {
  const kernels::DepthwiseShape s = depthwise_tile(n, 1);
  return {2.0 *
          static_cast<double>(s.images * s.down.output * s.across.output * s.channels * s.taps())};
}

void run_depthwise(const Launch& k) {
  k(kernels::Depthwise{k.from(0), k.x(1), k.to(), depthwise_tile(k, k.samples)});
}

void depthwise_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  back.emit(n.in(1), "depthwise_weight_gradient", {n.in(0), dy}, n.node.attributes);
  back.emit(n.in(0), "depthwise_input_gradient", {dy, n.in(1)}, n.node.attributes);
}

Index depthwise_workspace(const NodeView& n, Index samples) {
  const kernels::DepthwiseShape s = depthwise_tile(n, samples);
  const Index parts = s.images * s.down.output;
  return parts * n.result().bytes() + columns_workspace(parts, n.result().elements());
}

void run_depthwise_weight_gradient(const Launch& k) {
  const kernels::DepthwiseShape s = depthwise_tile(k, k.samples);
  const Index parts = s.images * s.down.output;
  const Index weights = k.result().elements();
  k(kernels::DepthwiseWeightParts{k.from(0), k.from(1), k.scratch(), s});
  k(kernels::SumColumns{
      k.scratch(), k.y(), {parts, weights, k.scratch() + parts * weights}, k.accumulate()});
}

void run_depthwise_input_gradient(const Launch& k) {
  k(kernels::DepthwiseInputGradient{k.from(0), k.x(1), k.to(), depthwise_tile(k, k.samples)});
}

MaybeRegion depthwise_region(const NodeView& n, const MaybeWish& wish) {
  return by_windows(n, wish, n.size("images"),
                    {n.node.op == "depthwise_input_gradient" ? n.out() : n.in(0)});
}

Casting depthwise_casting(const NodeView& /*unused*/) { return {Casting::Results::narrow}; }

}  // namespace

Operators depthwise_ops() {
  return {{"depthwise", infer_depthwise, depthwise_gradient, run_depthwise, depthwise_cost,
           depthwise_casting, depthwise_region},
          {"depthwise_weight_gradient", run_depthwise_weight_gradient, depthwise_workspace,
           depthwise_cost, any_format, depthwise_region},
          {"depthwise_input_gradient", run_depthwise_input_gradient, depthwise_cost, any_format,
           depthwise_region}};
}

}  // namespace overspill::ops
