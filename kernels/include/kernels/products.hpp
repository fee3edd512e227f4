// Matrix products and convolutions, which each back end hands to its library.
#pragma once

#include <array>

#include "kernels/window.hpp"

namespace overspill::kernels {

/// c[m, n] = a[m, k] b[k, n], all dense and row-major. A transposed operand is stored the other
/// way.
struct MatMul {
  const float* a;
  bool transpose_a;
  const float* b;
  bool transpose_b;
  float* c;
  Index m;
  Index n;
  Index k;
  bool accumulate;  ///< Adds to `c`. Otherwise `c` is not read.
  Workspace workspace;

  /// What NVIDIA advises for cuBLAS before Hopper.
  static constexpr Index kWorkspaceBytes = Index{4} << 20U;
};

/// A cross-correlation of [images, height, width, inputs] with [outputs, height, width, inputs].
struct ConvShape {
  Index images;
  Slide down;
  Slide across;
  Index inputs;
  Index outputs;

  [[nodiscard]] OVERSPILL_SHARED Index input_image() const {
    return down.input * across.input * inputs;
  }
  [[nodiscard]] OVERSPILL_SHARED Index output_image() const {
    return down.output * across.output * outputs;
  }
  [[nodiscard]] OVERSPILL_SHARED Index filter() const { return down.size * across.size * inputs; }

  /// Room for three copies of the weights with their channels padded as libraries block them, and
  /// to change the layout of a few images. It follows from shapes alone, so plans need no device.
  [[nodiscard]] Index workspace_bytes() const {
    constexpr Index kBlock = 16;
    constexpr Index kMebibyte = Index{1} << 20U;
    const Index weights = ceil_div(outputs, kBlock) * ceil_div(inputs, kBlock) * kBlock * kBlock *
                          down.size * across.size * kFloatBytes;
    const Index image = (input_image() + output_image()) * kFloatBytes;
    return 3 * weights + lesser(images * image, greater(image, 32 * kMebibyte)) + kMebibyte / 4;
  }
};

enum class ConvPass : std::uint8_t {
  forward,          ///< x and the weights give y.
  input_gradient,   ///< dy and the weights give dx.
  weight_gradient,  ///< x and dy give the weights' gradient.
};

using ConvKey = std::array<Index, 16>;

struct Convolve {
  ConvPass pass;
  ConvShape shape;
  const float* first;
  const float* second;
  float* result;
  bool accumulate;  ///< Adds to the weights' gradient. Otherwise `result` is not read.
  Workspace workspace;

  /// Everything but the pointers: all that the choice of an algorithm may depend on.
  [[nodiscard]] ConvKey key() const {
    const Slide& d = shape.down;
    const Slide& a = shape.across;
    return {static_cast<Index>(pass),
            accumulate ? 1 : 0,
            workspace.bytes,
            shape.images,
            shape.inputs,
            shape.outputs,
            d.input,
            d.output,
            d.size,
            d.stride,
            d.padding,
            a.input,
            a.output,
            a.size,
            a.stride,
            a.padding};
  }
};

/// A convolution in plain loops: slow, but it takes any shape and no workspace. Back ends fall back
/// on it when their library has no deterministic algorithm that fits.
struct DirectConvolve {
  Convolve call;

  [[nodiscard]] Grid grid() const {
    const ConvShape& s = call.shape;
    const Index taps = s.down.size * s.across.size;
    const Index output_pixels = s.images * s.down.output * s.across.output;
    if (call.pass == ConvPass::forward) return {output_pixels, s.outputs, s.filter()};
    if (call.pass == ConvPass::weight_gradient) return {s.outputs * taps, s.inputs, output_pixels};
    return {s.images * s.down.input * s.across.input, s.inputs, taps * s.outputs};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    if (call.pass == ConvPass::forward) {
      L::store(call.result + row * call.shape.outputs + column, forward<L>(row, column));
      return;
    }
    float* cell = call.result + row * call.shape.inputs + column;
    const auto sum = call.pass == ConvPass::input_gradient ? input_gradient<L>(row, column)
                                                           : weight_gradient<L>(row, column);
    L::store(cell, call.accumulate ? L::load(cell) + sum : sum);
  }

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float forward(Index row, Index output) const {
    const ConvShape& s = call.shape;
    const Pixel out(row, s.down.output, s.across.output);
    const Range ys = s.down.inputs_of(out.y);
    const Range xs = s.across.inputs_of(out.x);
    typename L::Float sum{};
    for (Index iy = ys.begin; iy < ys.end; ++iy) {
      const float* x = call.first + out.image * s.input_image() + iy * s.across.input * s.inputs;
      const Index taps =
          output * s.filter() +
          ((iy - s.down.origin(out.y)) * s.across.size - s.across.origin(out.x)) * s.inputs;
      for (Index i = xs.begin * s.inputs; i < xs.end * s.inputs; ++i) {
        sum += L::gather(call.second + (taps + i), s.filter()) * x[i];
      }
    }
    return sum;
  }

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float input_gradient(Index row, Index input) const {
    const ConvShape& s = call.shape;
    const Pixel in(row, s.down.input, s.across.input);
    const Range ys = s.down.outputs_of(in.y);
    const Range xs = s.across.outputs_of(in.x);
    typename L::Float sum{};
    for (Index oy = ys.begin; oy < ys.end; ++oy) {
      for (Index ox = xs.begin; ox < xs.end; ++ox) {
        const float* dy =
            call.first + in.image * s.output_image() + (oy * s.across.output + ox) * s.outputs;
        const Index tap = (in.y - s.down.origin(oy)) * s.across.size + in.x - s.across.origin(ox);
        const float* weights = call.second + tap * s.inputs + input;
        for (Index o = 0; o < s.outputs; ++o) sum += L::load(weights + o * s.filter()) * dy[o];
      }
    }
    return sum;
  }

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float weight_gradient(Index row, Index input) const {
    const ConvShape& s = call.shape;
    const Pixel tap(row, s.down.size, s.across.size);  // Its "image" is the output channel.
    typename L::Float sum{};
    for (Index line = 0; line < s.images * s.down.output; ++line) {
      const Index iy = s.down.origin(line % s.down.output) + tap.y;
      if (iy < 0 || iy >= s.down.input) continue;
      const float* x = call.first + line / s.down.output * s.input_image() +
                       iy * s.across.input * s.inputs + input;
      const float* dy = call.second + line * s.across.output * s.outputs + tap.image;
      typename L::Float line_sum{};
      for (Index ox = 0; ox < s.across.output; ++ox) {
        const Index ix = s.across.origin(ox) + tap.x;
        if (ix >= 0 && ix < s.across.input)
          line_sum += L::load(x + ix * s.inputs) * dy[ox * s.outputs];
      }
      sum += line_sum;
    }
    return sum;
  }
};

}  // namespace overspill::kernels
