#include "operators/common.hpp"

namespace overspill {
namespace {

using namespace operators;
using kernels::ConvPass;

struct Convolution {
  Weights weights;
  kernels::ConvShape shape;  ///< Of one sample.

  [[nodiscard]] kernels::ConvShape tile(Index samples) const {
    kernels::ConvShape result = shape;
    result.images *= samples;
    return result;
  }

  [[nodiscard]] graph::Node node(const char* name, Operands reads) const {
    return {.name = name,
            .reads = std::move(reads),
            .flops_per_sample = 2.0 * static_cast<double>(shape.images * shape.output_image()) *
                                static_cast<double>(shape.filter()),
            .workspace = [*this](Index samples) { return tile(samples).workspace_bytes(); }};
  }

  /// Launches one pass, when given a binding and the result's address.
  [[nodiscard]] auto pass(ConvPass which, SlotId first, SlotId second) const {
    return [=, *this](const Binding& b, float* result) {
      const bool accumulate = which == ConvPass::weight_gradient && b.accumulate();
      b.launch(kernels::Convolve{which, tile(b.samples), b[first], b[second], result, accumulate,
                                 b.workspace});
    };
  }

  Forward operator()(Tape& tape, const Operands& operands) const {
    const SlotId x = operands[0];
    const SlotId w = tape.parameter(weights.weight);
    const SlotId y = tape.tiled(shape.images * shape.output_image());
    const Index rows = tape.elements(y) / shape.outputs;
    graph::Node forward = node("conv2d", {x, w});
    std::optional<SlotId> bias;
    if (weights.bias) forward.reads.push_back(*(bias = tape.parameter(*weights.bias)));
    forward.writes = {y};
    forward.run = [=, *this](const Binding& b) {
      pass(ConvPass::forward, x, w)(b, b[y]);
      if (bias) b.launch(kernels::AddBias{b[*bias], b[y], b.samples * rows, shape.outputs});
    };
    tape.emit(std::move(forward));

    return {y, [=, *this](Tape& back, SlotId dy) {
              emit_gradient(back, w, node("conv2d weight gradient", {x, dy}),
                            pass(ConvPass::weight_gradient, x, dy));
              if (bias) emit_bias_gradient(back, *bias, dy);
              emit_gradient(back, x, node("conv2d input gradient", {dy, w}),
                            pass(ConvPass::input_gradient, dy, w));
            }};
  }
};

}  // namespace

Tensor conv2d(const Tensor& x, const std::string& name, const ConvOptions& options) {
  const Operand operand("conv2d " + name, x);
  const TensorType type = operand.channels_last(4);
  operand.require(options.kernel > 0 && options.stride > 0 && options.padding >= 0 &&
                      options.padding <= graph::kMostElements,
                  "needs a positive kernel and stride, and no negative padding");
  if (options.kernel == 1 && options.stride == 1 && options.padding == 0) {
    return linear(x, name, {options.outputs, options.bias, options.init});
  }
  const auto slide = [&](Index input) {
    const Index room = input + 2 * options.padding - options.kernel;
    operand.require(room >= 0, "has a kernel of " + std::to_string(options.kernel) +
                                   ", which is larger than its padded input");
    return kernels::Slide{input, room / options.stride + 1, options.kernel, options.stride,
                          options.padding};
  };
  const kernels::ConvShape shape{type.shape[0], slide(type.shape[2]), slide(type.shape[3]),
                                 type.channels(), options.outputs};
  const Weights weights =
      declare_weights(x, name, {shape.outputs, shape.inputs, options.kernel, options.kernel},
                      options.bias, options.init);
  return Access::apply(
      {x}, {{shape.images, shape.outputs, shape.down.output, shape.across.output}, type.layout},
      Convolution{weights, shape}, name);
}

}  // namespace overspill
