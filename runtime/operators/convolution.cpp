#include "operators/fusable.hpp"

namespace overspill {
namespace {

using namespace operators;
using kernels::ConvPass;

struct Passes {
  kernels::ConvShape shape;  ///< Of one sample.

  [[nodiscard]] kernels::ConvShape tile(Index samples) const {
    kernels::ConvShape result = shape;
    result.images *= samples;
    return result;
  }

  [[nodiscard]] graph::Node node(const std::string& name, Operands reads) const {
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
};

}  // namespace

Forward operators::emit_convolution(Tape& tape, SlotId x, SlotId w, std::optional<SlotId> bias,
                                    const kernels::ConvShape& shape, float slope, bool transposed) {
  const Passes passes{shape};
  const ConvPass onward = transposed ? ConvPass::input_gradient : ConvPass::forward;
  const ConvPass backward = transposed ? ConvPass::forward : ConvPass::input_gradient;
  const std::string name = transposed ? "transposed conv2d" : "conv2d";
  const SlotId y =
      tape.tiled(shape.images * (transposed ? shape.input_image() : shape.output_image()));
  graph::Node forward = passes.node(name, {x, w});
  const Epilogue epilogue(tape, forward, y, transposed ? shape.inputs : shape.outputs, bias, slope);
  forward.run = [=](const Binding& b) {
    passes.pass(onward, x, w)(b, b[y]);
    epilogue.run(b);
  };
  tape.emit(std::move(forward));

  return {y, [=](Tape& back, SlotId after) {
            const SlotId dy = epilogue.backward(back, after);
            emit_gradient(
                back, w, passes.node(name + " weight gradient", {x, dy}),
                passes.pass(ConvPass::weight_gradient, transposed ? dy : x, transposed ? x : dy));
            emit_gradient(back, x, passes.node(name + " input gradient", {dy, w}),
                          passes.pass(backward, dy, w));
          }};
}

Forward Convolution::operator()(Tape& tape, const Operands& in) const {
  const SlotId w = tape.parameter(weights.weight);
  std::optional<SlotId> bias;
  if (weights.bias) bias = tape.parameter(*weights.bias);
  return emit_convolution(tape, in[0], w, bias, shape, slope);
}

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
