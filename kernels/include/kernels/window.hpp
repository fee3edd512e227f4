#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// A half-open range of positions.
struct Range {
  Index begin;
  Index end;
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
  [[nodiscard]] OVERSPILL_SHARED Range inputs_of(Index out) const {
    return {greater(origin(out), 0), lesser(origin(out) + size, input)};
  }
  [[nodiscard]] OVERSPILL_SHARED Range outputs_of(Index in) const {
    return {quotient(greater(in + padding - size + 1, 0) + stride - 1, stride),
            lesser(quotient(in + padding, stride) + 1, output)};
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
