// The convolution that the back ends have: channels-last, with even padding, on two axes or with
// `deep` on three. If it is `transposed`, its input is on the side of `outputs`. convolution.cpp
// reduces all others to it.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::ConvPass;

kernels::ConvShape conv_shape(const NodeView& n, Index images) {
  return {images,
          read_slide(n, "down"),
          read_slide(n, "across"),
          n.size("inputs"),
          n.size("outputs"),
          n.node.attributes.contains("groups") ? n.size("groups") : 1,
          n.node.attributes.contains("deep") ? read_slide(n, "deep") : kernels::Slide::identity(1)};
}

Index conv_channels(const NodeView& n) {
  return n.size(n.flag("transposed") ? "inputs" : "outputs");
}

/// Of a node whose first input is the forward pass's input, unless it is the input's gradient.
kernels::ConvShape conv_tile(const NodeView& n, Index samples) {
  kernels::ConvShape s = conv_shape(n, 0);
  const bool is_narrow = n.flag("transposed") != (n.node.op == "conv2d_input_gradient");
  s.images = samples * n.type(0).elements() / (is_narrow ? s.output_image() : s.input_image());
  return s;
}

Types infer_conv2d(const NodeView& n) {
  const kernels::ConvShape s = conv_shape(n, 0);
  n.require(s.inputs % s.groups == 0 && s.outputs % s.groups == 0,
            "has channels that its groups do not divide");
  Shape from{s.deep.input, s.down.input, s.across.input, s.inputs};
  Shape to{s.deep.output, s.down.output, s.across.output, s.outputs};
  if (n.flag("transposed")) std::swap(from, to);
  to.insert(to.begin(), n.units(0, kSampleFloats, n.product(from)));
  n.expect(1, kWeights,
           {s.outputs, n.product({s.deep.size, s.down.size, s.across.size, s.inputs / s.groups})});
  if (n.has(2)) n.expect(2, kWeights, {to.back()});
  return with_mask(n, {{n.product(to) / to.back(), to.back()}}, to.back());
}

void convolve(const Launch& k, ConvPass pass, kernels::Reals first, kernels::Reals second) {
  k(kernels::Convolve{pass, conv_tile(k, k.samples), first, second, k.to(),
                      pass == ConvPass::weight_gradient && k.accumulate(), k.workspace});
}

void run_conv2d(const Launch& k) {
  convolve(k, k.flag("transposed") ? ConvPass::input_gradient : ConvPass::forward, k.from(0),
           k.from(1));
  run_epilogue(k, conv_channels(k));
}

void conv2d_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = epilogue_gradient(n, back, conv_channels(n));
  back.emit(n.in(1), "conv2d_weight_gradient", {n.in(0), dy}, n.node.attributes);
  back.emit(n.in(0), "conv2d_input_gradient", {dy, n.in(1)}, n.node.attributes);
}

void run_conv2d_weight_gradient(const Launch& k) {
  const std::size_t wide = k.flag("transposed") ? 1 : 0;
  convolve(k, ConvPass::weight_gradient, k.from(wide), k.from(1 - wide));
}

void run_conv2d_input_gradient(const Launch& k) {
  convolve(k, k.flag("transposed") ? ConvPass::forward : ConvPass::input_gradient, k.from(0),
           k.from(1));
}

Index conv_workspace(const NodeView& n, Index samples) {
  const kernels::ConvShape s = conv_tile(n, samples);
  if (n.type(0).is_narrow()) {
    return n.graph.hardware == ir::Hardware::cpu ? s.widening_bytes()
                                                 : s.narrow_card_workspace_bytes();
  }
  // Only on tensor cores do cuDNN's best engines for a weight gradient change the images' layout.
  const bool wants_little = n.node.op == "conv2d_weight_gradient" && !n.flag("tf32");
  return n.graph.hardware == ir::Hardware::cpu || wants_little ? s.workspace_bytes()
                                                               : s.card_workspace_bytes();
}

Cost conv_cost(const NodeView& n) {
  const kernels::ConvShape s = conv_tile(n, 1);
  return {2.0 * static_cast<double>(s.images * s.output_image()) * static_cast<double>(s.filter()),
          0, true};
}

MaybeRegion conv_region(const NodeView& n, const MaybeWish& wish) {
  const bool starts_narrow = n.flag("transposed") != (n.node.op == "conv2d_input_gradient");
  const ValueId other = n.node.op == "conv2d_weight_gradient" ? n.in(1) : n.out();
  return by_windows(n, wish, conv_tile(n, 1).images, {starts_narrow ? other : n.in(0)}, n.out(1));
}

}  // namespace

kernels::Slide read_slide(const NodeView& n, const char* key, bool pools) {
  const Shape& v = n.sizes(key, 0);
  n.require(v.size() == 5 && v[0] > 0 && v[1] > 0 && v[2] > 0 && v[3] > 0, "has a bad window");
  const kernels::Slide slide{v[0], v[1], v[2], v[3], v[4]};
  if (n.node.slab.count > 1) return slide;  // Its padding may be uneven.
  const Index room = slide.input + 2 * slide.padding - slide.size;
  n.require(pools ? slide.padding < slide.size && slide.origin(slide.output - 1) < slide.input
                  : room >= 0 && slide.output == room / slide.stride + 1,
            "has a window that does not fit its input");
  return slide;
}

kernels::DepthwiseShape read_windows(const NodeView& n, bool pools) {
  return {n.size("images"), read_slide(n, "down", pools), read_slide(n, "across", pools),
          n.size("channels")};
}

Operators conv2d_ops() {
  return {{"conv2d", infer_conv2d, conv2d_gradient, run_conv2d, conv_workspace, conv_cost,
           OptionalMask(), product_format, conv_region},
          {"conv2d_weight_gradient", run_conv2d_weight_gradient, conv_workspace, conv_cost,
           product_format, conv_region},
          {"conv2d_input_gradient", run_conv2d_input_gradient, conv_workspace, conv_cost,
           product_format, conv_region}};
}

}  // namespace overspill::ops
