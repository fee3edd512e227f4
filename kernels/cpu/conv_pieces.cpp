#include "conv_pieces.hpp"

namespace overspill::kernels::cpu {
namespace {

/// Bands are cut along this.
Slide ConvShape::*outer_axis(const ConvShape& shape) {
  return shape.has_depth() ? &ConvShape::deep : &ConvShape::down;
}

ConvPiece band(const ConvShape& whole, Index image, const Bands& bands, Range rows) {
  const Slide& all = bands.whole;
  ConvShape shape = whole;
  shape.images = 1;
  shape.*outer_axis(whole) = bands.slide(rows);
  return {shape, (image * all.input + bands.inputs(rows).begin) * (whole.input_image() / all.input),
          (image * all.output + bands.outputs(rows).begin) * (whole.output_image() / all.output)};
}

}  // namespace

std::vector<ConvPiece> cut_convolution(ConvPass pass, const ConvShape& shape, Index most) {
  const Slide& down = shape.*outer_axis(shape);
  const Bands cut{down, pass == ConvPass::input_gradient};
  // A slice of a volume is work enough for a thread, but a row of an image seldom is.
  const Index least_rows = shape.has_depth() ? 1 : greater(down.size, 2);
  const Index bands = lesser(most / shape.images, cut.rows() / least_rows);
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
    pieces.push_back(band(shape, i / bands, cut,
                          {cut.rows() * position / bands, cut.rows() * (position + 1) / bands}));
  }
  return pieces;
}

}  // namespace overspill::kernels::cpu
