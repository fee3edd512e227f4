// A convolution that keeps channels apart. Its weights are [height, width, channels].
#pragma once

#include "kernels/window.hpp"

namespace overspill::kernels {

struct DepthwiseShape {
  Index images;
  Slide down;
  Slide across;
  Index channels;

  [[nodiscard]] OVERSPILL_SHARED Index taps() const { return down.size * across.size; }
  [[nodiscard]] OVERSPILL_SHARED Index input(Index image, Index y, Index x) const {
    return ((image * down.input + y) * across.input + x) * channels;
  }
  [[nodiscard]] OVERSPILL_SHARED Index output(Index image, Index y, Index x) const {
    return ((image * down.output + y) * across.output + x) * channels;
  }
  /// The weight that joins an output pixel to an input pixel.
  [[nodiscard]] OVERSPILL_SHARED Index tap(Index oy, Index ox, Index iy, Index ix) const {
    return ((iy - down.origin(oy)) * across.size + ix - across.origin(ox)) * channels;
  }
};

struct Depthwise {
  Reals x;
  const float* weight;
  MutableReals y;
  DepthwiseShape shape;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const {
    return {shape.images * shape.down.output * shape.across.output, shape.channels, shape.taps()};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Pixel out(row, shape.down.output, shape.across.output);
    const Range ys = shape.down.inputs_of(out.y);
    const Range xs = shape.across.inputs_of(out.x);
    typename L::Float sum{};
    for (Index iy = ys.begin; iy < ys.end; ++iy) {
      for (Index ix = xs.begin; ix < xs.end; ++ix) {
        sum += L::load(x + shape.input(out.image, iy, ix) + c) *
               L::load(weight + shape.tap(out.y, out.x, iy, ix) + c);
      }
    }
    L::store(y + row * shape.channels + c, sum);
  }
};

struct DepthwiseInputGradient {
  Reals dy;
  const float* weight;
  MutableReals dx;
  DepthwiseShape shape;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, dx); }
  [[nodiscard]] Grid grid() const {
    return {shape.images * shape.down.input * shape.across.input, shape.channels, shape.taps()};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Pixel in(row, shape.down.input, shape.across.input);
    const Range ys = shape.down.outputs_of(in.y);
    const Range xs = shape.across.outputs_of(in.x);
    typename L::Float sum{};
    for (Index oy = ys.begin; oy < ys.end; ++oy) {
      for (Index ox = xs.begin; ox < xs.end; ++ox) {
        sum += L::load(dy + shape.output(in.image, oy, ox) + c) *
               L::load(weight + shape.tap(oy, ox, in.y, in.x) + c);
      }
    }
    L::store(dx + row * shape.channels + c, sum);
  }
};

/// The weights' gradient from each line of output pixels, as [images * lines, taps, channels].
struct DepthwiseWeightParts {
  Reals x;
  Reals dy;
  float* parts;
  DepthwiseShape shape;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, dy); }
  [[nodiscard]] Grid grid() const {
    return {shape.images * shape.down.output * shape.taps(), shape.channels, shape.across.output};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Pixel tap(row, shape.down.size, shape.across.size);  // Its "image" is the line.
    const Index image = quotient(tap.image, shape.down.output);
    const Index oy = tap.image - image * shape.down.output;
    const Index iy = shape.down.origin(oy) + tap.y;
    typename L::Float sum{};
    for (Index ox = 0; iy >= 0 && iy < shape.down.input && ox < shape.across.output; ++ox) {
      const Index ix = shape.across.origin(ox) + tap.x;
      if (ix < 0 || ix >= shape.across.input) continue;
      sum += L::load(x + shape.input(image, iy, ix) + c) *
             L::load(dy + shape.output(image, oy, ox) + c);
    }
    L::store(parts + row * shape.channels + c, sum);
  }
};

}  // namespace overspill::kernels
