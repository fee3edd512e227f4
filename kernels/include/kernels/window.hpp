#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// A half-open range of positions.
struct Range {
  Index begin;
  Index end;

  [[nodiscard]] OVERSPILL_SHARED Index size() const { return end - begin; }
  [[nodiscard]] OVERSPILL_SHARED bool holds(Index i) const { return i >= begin && i < end; }
};

/// How a window slides along one axis, in a convolution or a pooling.
struct Slide {
  Index input;
  Index output;
  Index size;
  Index stride;
  Index padding;

  /// Leaves each of so many positions as it is.
  static constexpr Slide identity(Index length) { return {length, length, 1, 1, 0}; }

  /// The input position of the window's first tap, which may lie in the padding.
  [[nodiscard]] OVERSPILL_SHARED Index origin(Index out) const { return out * stride - padding; }
  /// How far the last window reaches past the input, if it does.
  [[nodiscard]] Index overhang() const { return greater(origin(output - 1) + size - input, 0); }
  [[nodiscard]] OVERSPILL_SHARED Range inputs_of(Index out) const {
    return {greater(origin(out), 0), lesser(origin(out) + size, input)};
  }
  [[nodiscard]] OVERSPILL_SHARED Range outputs_of(Index in) const {
    return {quotient(greater(in + padding - size + 1, 0) + stride - 1, stride),
            lesser(quotient(in + padding, stride) + 1, output)};
  }
};

/// Cuts a slide's work into bands whose results do not overlap. A row of that work is a window or,
/// if the result lies under the windows, a stride of it. The padding must be less than the size.
struct Bands {
  Slide whole;
  bool goes_back;
  /// Each band has the same padding on both sides, without which cuDNN often has no engine. What it
  /// reads may then reach past either end of the tensor, and must be zeros there.
  bool pads_evenly = false;

  [[nodiscard]] Index rows() const {
    const Index covered = lesser(whole.input, whole.origin(whole.output - 1) + whole.size);
    return goes_back ? ceil_div(covered, whole.stride) : whole.output;
  }
  /// They include what a stride skips, so that bands meet where they can.
  [[nodiscard]] Range inputs(Range own) const {
    const Index strides_end = lesser(own.end * whole.stride, whole.input);
    if (goes_back) return {own.begin * whole.stride, own.end == rows() ? whole.input : strides_end};
    if (pads_evenly)
      return {whole.origin(own.begin),
              greater(whole.origin(own.end - 1) + whole.size, strides_end)};
    return {whole.inputs_of(own.begin).begin,
            greater(whole.inputs_of(own.end - 1).end, strides_end)};
  }
  [[nodiscard]] Range outputs(Range own) const {
    if (!goes_back) return own;
    const Range in = inputs(own);
    const Index end = whole.outputs_of(in.end - 1).end;
    if (!pads_evenly) return {whole.outputs_of(in.begin).begin, end};
    // From the first window that would touch the band, back until even padding reaches the last.
    for (Index first = own.begin - (whole.size - 1 - whole.padding) / whole.stride;; --first) {
      const Index room = in.size() + 2 * (in.begin - whole.origin(first)) - whole.size;
      if (room >= 0 && first + room / whole.stride + 1 >= end)
        return {first, first + room / whole.stride + 1};
    }
  }
  /// Between just those inputs and outputs.
  [[nodiscard]] Slide slide(Range own) const {
    return {inputs(own).size(), outputs(own).size(), whole.size, whole.stride,
            inputs(own).begin - whole.origin(outputs(own).begin)};
  }
};

/// A row of a channels-last tensor, split into its image, row and column.
struct Pixel {
  Index image;
  Index y;
  Index x;

  OVERSPILL_SHARED Pixel(Index row, Index height, Index width)
      : image(quotient(row, height * width)),
        y(quotient(row, width) - image * height),
        x(row - (image * height + y) * width) {}
};

/// The same with three axes.
struct Voxel : Pixel {
  Index z;

  OVERSPILL_SHARED Voxel(Index row, Index depth, Index height, Index width)
      : Pixel(row, height, width), z(image - quotient(image, depth) * depth) {
    image = quotient(image, depth);
  }
};

}  // namespace overspill::kernels
