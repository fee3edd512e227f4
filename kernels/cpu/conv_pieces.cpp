#include "conv_pieces.hpp"

namespace overspill::kernels::cpu {
namespace {

/// Bands are cut along this.
Slide ConvShape::*outer_axis(const ConvShape& shape) {
  return shape.has_depth() ? &ConvShape::deep : &ConvShape::down;
}

ConvPiece band(const ConvShape& whole, Index image, Range inputs, Range outputs) {
  const Slide& all = whole.*outer_axis(whole);
  ConvShape shape = whole;
  shape.images = 1;
  shape.*outer_axis(whole) = {inputs.end - inputs.begin, outputs.end - outputs.begin, all.size,
                              all.stride, inputs.begin - all.origin(outputs.begin)};
  return {shape, (image * all.input + inputs.begin) * (whole.input_image() / all.input),
          (image * all.output + outputs.begin) * (whole.output_image() / all.output)};
}

}  // namespace

std::vector<ConvPiece> cut_convolution(ConvPass pass, const ConvShape& shape, Index most) {
  const Slide& down = shape.*outer_axis(shape);
  // A band has at least a window's height of outputs, so that it is never all padding.
  const Index bands = lesser(most / shape.images, down.output / greater(down.size, 2));
  std::vector<ConvPiece> pieces;
  if (bands <= 1 || down.padding >= down.size) {
    const Index count = lesser(most, shape.images);
    for (Index i = 0; i < count; ++i) {
      const Index first = shape.images * i / count;
      ConvShape part = shape;
      part.images = shape.images * (i + 1) / count - first;
      pieces.push_back({part, first * shape.input_image(), first * shape.output_image()});
    }
    return pieces;
  }
  for (Index i = 0; i < shape.images * bands; ++i) {
    const Index position = i % bands;
    Range outputs{down.output * position / bands, down.output * (position + 1) / bands};
    Range inputs{down.inputs_of(outputs.begin).begin, down.inputs_of(outputs.end - 1).end};
    if (pass == ConvPass::input_gradient) {
      inputs = {outputs.begin * down.stride,
                position + 1 == bands ? down.input : outputs.end * down.stride};
      outputs = {down.outputs_of(inputs.begin).begin, down.outputs_of(inputs.end - 1).end};
    }
    pieces.push_back(band(shape, i / bands, inputs, outputs));
  }
  return pieces;
}

}  // namespace overspill::kernels::cpu
