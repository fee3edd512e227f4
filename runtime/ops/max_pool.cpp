// Max pooling on two axes, channels-last. A second input is as for `max`. `max_pool_taps` gives
// the place of each maximum in its window instead, row by row.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_max_pool(const NodeView& n) {
  const kernels::DepthwiseShape s = read_windows(n, true);
  n.require(s.taps() <= kernels::Winners::kMostInByte, "has a window of over 256 elements");
  n.expect(0, kSampleFloats, {s.images, s.down.input, s.across.input, s.channels});
  if (n.has(1)) n.expect(1, kWeights, {s.channels});
  return maximum_types(n.product({s.images, s.down.output, s.across.output}), s.taps(), s.channels);
}

void run_max_pool(const Launch& k) {
  const kernels::DepthwiseShape s = read_windows(k, true);
  k(kernels::MaxPool{k.from(0), k.x(1), k.to(), k.y<std::uint8_t>(1), k.samples * s.images, s.down,
                     s.across, s.channels});
}

void max_pool_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "max_pool_gradient", {back.gradient(n.out()), n.out(1)}, n.node.attributes);
}

/// The winners are the input after `dy`.
kernels::MaxPoolGradient to_winning_taps(const Launch& k, std::size_t dy) {
  const kernels::DepthwiseShape s = read_windows(k, true);
  return {k.from(dy), k.x<std::uint8_t>(dy + 1), k.to(), k.samples * s.images, s.down, s.across,
          s.channels};
}

void run_max_pool_gradient(const Launch& k) { k(to_winning_taps(k, 0)); }

void run_max_pool_norm_gradient(const Launch& k) {
  k(kernels::PooledNormGradient<kernels::MaxPoolGradient>{to_winning_taps(k, 1), k.from(0),
                                                          norm_totals(k, 3, 4)});
}

Types infer_max_pool_taps(const NodeView& n) {
  return {Type::of_indices(infer_max_pool(n)[0].shape, {read_windows(n, true).taps()})};
}

/// For the maxima, and then their taps as bytes.
Index taps_workspace(const NodeView& n, Index samples) {
  return samples * n.result().elements() * (kFloatBytes + 1);
}

void run_max_pool_taps(const Launch& k) {
  const kernels::DepthwiseShape s = read_windows(k, true);
  const Index count = k.count(k.result());
  auto* taps = reinterpret_cast<std::uint8_t*>(k.scratch() + count);
  k(kernels::MaxPool{k.x(0), k.x(1), k.scratch(), taps, k.samples * s.images, s.down, s.across,
                     s.channels});
  k(kernels::ToIndices{{taps, kernels::Number::uint8}, k.y<std::int32_t>(), count, 0, s.taps(), 0});
}

MaybeRegion max_pool_region(const NodeView& n, const MaybeWish& wish) {
  Values wide;
  if (n.node.op != "max_pool_gradient") wide.push_back(n.in(0));
  if (n.node.op.ends_with("gradient")) wide.push_back(n.out());
  return by_windows(n, wish, n.size("images"), wide);
}

}  // namespace

Operators max_pool_ops() {
  return {
      {"max_pool", infer_max_pool, max_pool_gradient, run_max_pool, any_format, max_pool_region},
      {"max_pool_taps", infer_max_pool_taps, run_max_pool_taps, taps_workspace, max_pool_region},
      {"max_pool_gradient", run_max_pool_gradient, any_format, max_pool_region},
      {"max_pool_norm_gradient", run_max_pool_norm_gradient, any_format, max_pool_region}};
}

}  // namespace overspill::ops
