#pragma once

#include "kernels/products.hpp"
#include "support/checks.hpp"

namespace overspill::test {

inline kernels::ConvShape square_conv(int images, int height, int width, int inputs, int outputs,
                                      int size, int stride, int padding, int groups = 1) {
  const auto slide = [&](int input) {
    return kernels::Slide{input, (input + 2 * padding - size) / stride + 1, size, stride, padding};
  };
  return {images, slide(height), slide(width), inputs, outputs, groups};
}

inline kernels::ConvShape with_depth(kernels::ConvShape shape, int depth, int size, int stride,
                                     int padding) {
  shape.deep = {depth, (depth + 2 * padding - size) / stride + 1, size, stride, padding};
  return shape;
}

/// Random operands and all three results of a convolution, from its definition.
struct ConvReference {
  Floats x, w, dy;
  std::vector<double> y, dx, dw;

  explicit ConvReference(const kernels::ConvShape& s)
      : x(random_floats(s.images * s.input_image(), 1)),
        w(random_floats(s.outputs * s.filter(), 2)),
        dy(random_floats(s.images * s.output_image(), 3)),
        y(dy.size()),
        dx(x.size()),
        dw(w.size()) {
    using kernels::Index;
    for (Index out = 0; out < std::ssize(y); ++out) {
      const Index pixel = out / s.outputs;
      const Index image = pixel / (s.deep.output * s.down.output * s.across.output);
      for (Index tap = 0; tap < s.deep.size * s.down.size * s.across.size; ++tap) {
        const Index slice =
            pixel / (s.down.output * s.across.output) % s.deep.output * s.deep.stride -
            s.deep.padding + tap / (s.down.size * s.across.size);
        const Index row = pixel / s.across.output % s.down.output * s.down.stride - s.down.padding +
                          tap / s.across.size % s.down.size;
        const Index column =
            pixel % s.across.output * s.across.stride - s.across.padding + tap % s.across.size;
        if (slice < 0 || slice >= s.deep.input || row < 0 || row >= s.down.input || column < 0 ||
            column >= s.across.input)
          continue;
        const Index channels = s.inputs / s.groups;
        const Index first = out % s.outputs / (s.outputs / s.groups) * channels;
        for (Index c = 0; c < channels; ++c) {
          const Index in =
              (((image * s.deep.input + slice) * s.down.input + row) * s.across.input + column) *
                  s.inputs +
              first + c;
          const Index weight = out % s.outputs * s.filter() + tap * channels + c;
          y[out] += double{x[in]} * w[weight];
          dx[in] += double{dy[out]} * w[weight];
          dw[weight] += double{dy[out]} * x[in];
        }
      }
    }
  }
};

}  // namespace overspill::test
