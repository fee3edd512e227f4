// Matrix products and convolutions, which each back end hands to its library.
#pragma once

#include <array>

#include <functional>
#include <vector>

#include "kernels/window.hpp"

namespace overspill::kernels {

/// Whether a card has tensor cores for products of 16-bit numbers. 86 is compute capability 8.6.
constexpr bool has_tensor_cores(int capability, Format format) {
  return capability >= (format == Format::f16 ? 70 : 80);
}

/// What a card's libraries may trade for speed.
struct Numerics {
  bool allow_tf32 = false;
  bool deterministic = true;
};

/// c[m, n] = a[m, k] b[k, n], all dense and row-major. A transposed operand is stored the other
/// way. `a` and `b` have one format, and `c` has that or is of floats. Sums are always in 32 bits.
struct MatMul {
  Reals a;
  bool transpose_a;
  Reals b;
  bool transpose_b;
  MutableReals c;
  Index m;
  Index n;
  Index k;
  bool accumulate;  ///< Adds to `c`. Otherwise `c` is not read.
  Workspace workspace;
  Index batch = 1;  ///< Each operand holds this many matrices, one after another.

  /// Room for partial sums of the result, between the least that cuBLAS can work in and the 4 MiB
  /// that NVIDIA advises before Hopper.
  static constexpr Index kLeastWorkspace = Index{32} << 10U;
  static Index workspace_bytes(Index m, Index n, Index k) {
    const Index partial_sums = lesser(k / 64, 64);
    return lesser(greater(partial_sums * m * n * kFloatBytes, kLeastWorkspace), Index{4} << 20U);
  }
  /// From Hopper on NVIDIA advises 32 MiB. A product gets that much if its own matrices take as
  /// much, so the size follows from shapes and never from the budget, which must not change a bit.
  static Index hopper_workspace_bytes(Index m, Index n, Index k, Index batch) {
    const Index matrices = batch * (m * k + k * n + m * n) * kFloatBytes;
    return greater(workspace_bytes(m, n, k), lesser(matrices, Index{32} << 20U));
  }
  /// What 16-bit operands need besides, in case the device has to multiply blocks of them as
  /// floats.
  static Index widening_bytes(Index m, Index n, Index k, Index batch) {
    return lesser(batch * (m * k + k * n + m * n) * kFloatBytes, Index{8} << 20U) + kLeastWorkspace;
  }
};

/// A cross-correlation of [images, depth, height, width, inputs] with a weight of
/// [outputs, depth, height, width, inputs / groups].
struct ConvShape {
  Index images;
  Slide down;
  Slide across;
  Index inputs;
  Index outputs;
  Index groups = 1;  ///< Each of these equal runs of outputs reads only its own run of inputs.
  Slide deep = Slide::identity(1);

  [[nodiscard]] bool has_depth() const { return deep.input * deep.output * deep.size > 1; }
  [[nodiscard]] OVERSPILL_SHARED Index taps() const { return deep.size * down.size * across.size; }
  [[nodiscard]] OVERSPILL_SHARED Index input_pixels() const {
    return deep.input * down.input * across.input;
  }
  [[nodiscard]] OVERSPILL_SHARED Index output_pixels() const {
    return deep.output * down.output * across.output;
  }

  [[nodiscard]] OVERSPILL_SHARED Index group_inputs() const { return quotient(inputs, groups); }
  [[nodiscard]] Index group_outputs() const { return outputs / groups; }
  [[nodiscard]] OVERSPILL_SHARED Index input_image() const { return input_pixels() * inputs; }
  [[nodiscard]] OVERSPILL_SHARED Index output_image() const { return output_pixels() * outputs; }
  [[nodiscard]] OVERSPILL_SHARED Index filter() const { return taps() * group_inputs(); }

  [[nodiscard]] Index pixels() const { return images * output_pixels(); }

  /// `list`, and after it a number for each of the two or three axes, as libraries take them.
  template <class Number>
  [[nodiscard]] std::vector<Index> by_axis(Number number, std::vector<Index> list = {}) const {
    if (has_depth()) list.push_back(std::invoke(number, deep));
    for (const Slide& slide : {down, across}) list.push_back(std::invoke(number, slide));
    return list;
  }

  /// Room for three copies of the weights, and to change the layout of a few images. It follows
  /// from shapes alone, so plans need no device.
  [[nodiscard]] Index workspace_bytes() const {
    return least_workspace_bytes() +
           lesser(images * image_bytes(), greater(image_bytes(), Index{32} << 20U));
  }
  /// The engines that cuDNN ranks first change the layout of all the images, and then want room for
  /// partial sums, or for Winograd's larger filters. One image gets no more than on the CPU, since
  /// it sets the least budget.
  [[nodiscard]] Index card_workspace_bytes() const { return card_bytes(image_bytes()); }
  /// For 16 bits. cuDNN copies the images to pad their channels to the eight that tensor cores
  /// take.
  [[nodiscard]] Index narrow_card_workspace_bytes() const {
    const Index padded =
        input_pixels() * ceil_div(inputs, 8) + output_pixels() * ceil_div(outputs, 8);
    return greater(card_bytes(16 * padded), widening_bytes());
  }

  /// For 16-bit operands on a device that has to convolve them as floats: room for some images in
  /// that form, and for the workspace that those then need. One of the weights' copies is such too.
  [[nodiscard]] Index widening_bytes() const {
    return least_workspace_bytes() + greater(lesser(2 * images * image_bytes(), Index{32} << 20U),
                                             image_bytes() + image_bytes() / 4);
  }

  /// As floats, of an input and its output.
  [[nodiscard]] Index image_bytes() const { return (input_image() + output_image()) * kFloatBytes; }
  [[nodiscard]] Index least_workspace_bytes() const {
    return 3 * blocked_weight_bytes() + 2 * MatMul::kLeastWorkspace;
  }

 private:
  [[nodiscard]] Index card_bytes(Index image) const {
    const bool suits_winograd =
        down.size == 3 && across.size == 3 && down.stride == 1 && across.stride == 1;
    return least_workspace_bytes() + images * image +
           lesser((images - 1) * image / 4, Index{32} << 20U) +
           (images > 1 && suits_winograd ? blocked_weight_bytes() : 0);
  }
  /// With the channels padded as libraries block them.
  [[nodiscard]] Index blocked_weight_bytes() const {
    constexpr Index kBlock = 16;
    return groups * ceil_div(group_outputs(), kBlock) * ceil_div(group_inputs(), kBlock) * kBlock *
           kBlock * taps() * kFloatBytes;
  }
};

enum class ConvPass : std::uint8_t {
  forward,          ///< x and the weights give y.
  input_gradient,   ///< dy and the weights give dx.
  weight_gradient,  ///< x and dy give the weights' gradient.
};

using ConvKey = std::array<Index, 23>;

/// All three tensors have one format, except that the weights' gradient is always of floats.
struct Convolve {
  ConvPass pass;
  ConvShape shape;
  Reals first;
  Reals second;
  MutableReals result;
  bool accumulate;  ///< Adds to the weights' gradient. Otherwise `result` is not read.
  Workspace workspace;

  /// Everything but the pointers: all that the choice of an algorithm may depend on.
  [[nodiscard]] ConvKey key() const {
    const Slide& d = shape.down;
    const Slide& a = shape.across;
    return {static_cast<Index>(pass),
            static_cast<Index>(first.format()),
            accumulate ? 1 : 0,
            workspace.bytes,
            shape.images,
            shape.inputs,
            shape.outputs,
            shape.groups,
            d.input,
            d.output,
            d.size,
            d.stride,
            d.padding,
            a.input,
            a.output,
            a.size,
            a.stride,
            a.padding,
            shape.deep.input,
            shape.deep.output,
            shape.deep.size,
            shape.deep.stride,
            shape.deep.padding};
  }
};

/// Writes the input window of each of some output pixels as a row of `windows`, with zeros for the
/// padding. Pixels are numbered through all images. Each group has a matrix of its own.
struct Unfold {
  const float* x;
  float* windows;
  ConvShape shape;
  Range pixels;

  [[nodiscard]] Grid grid() const {
    return {shape.groups * (pixels.end - pixels.begin) * shape.taps(), shape.group_inputs()};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Voxel tap(row, shape.deep.size, shape.down.size,
                    shape.across.size);  // Its "image" is the window.
    const Index count = pixels.end - pixels.begin;
    const Index group = shape.groups > 1 ? quotient(tap.image, count) : 0;
    const Index channels = shape.group_inputs();
    const Voxel out(pixels.begin + tap.image - group * count, shape.deep.output, shape.down.output,
                    shape.across.output);
    const Index iz = shape.deep.origin(out.z) + tap.z;
    const Index iy = shape.down.origin(out.y) + tap.y;
    const Index ix = shape.across.origin(out.x) + tap.x;
    typename L::Float value{};
    if (iz >= 0 && iz < shape.deep.input && iy >= 0 && iy < shape.down.input && ix >= 0 &&
        ix < shape.across.input) {
      value = L::load(x + out.image * shape.input_image() +
                      ((iz * shape.down.input + iy) * shape.across.input + ix) * shape.inputs +
                      group * channels + channel);
    }
    L::store(windows + row * channels + channel, value);
  }
};

/// Unfold's gradient, for the images that `pixels` touch. It adds to an image that earlier pixels
/// have begun, and overwrites the others.
struct Fold {
  const float* windows;
  float* dx;
  ConvShape shape;
  Range pixels;

  [[nodiscard]] Grid grid() const {
    const Index images =
        ceil_div(pixels.end, shape.output_pixels()) - pixels.begin / shape.output_pixels();
    return {images * shape.input_pixels() * shape.groups, shape.group_inputs(), shape.taps()};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Index first_image = pixels.begin / shape.output_pixels();
    const Index channels = shape.group_inputs();
    const Index position = quotient(row, shape.groups);
    const Index group = row - position * shape.groups;
    const float* own = windows + group * (pixels.end - pixels.begin) * shape.filter();
    const Voxel in(position, shape.deep.input, shape.down.input, shape.across.input);
    const Index first_pixel = (first_image + in.image) * shape.output_pixels();
    float* cell = dx + first_image * shape.input_image() + row * channels + channel;
    typename L::Float sum{};
    if (first_pixel < pixels.begin) sum = L::load(cell);
    const Range zs = shape.deep.outputs_of(in.z);
    const Range ys = shape.down.outputs_of(in.y);
    const Range xs = shape.across.outputs_of(in.x);
    for (Index oz = zs.begin; oz < zs.end; ++oz) {
      for (Index oy = ys.begin; oy < ys.end; ++oy) {
        for (Index ox = xs.begin; ox < xs.end; ++ox) {
          const Index pixel =
              first_pixel + (oz * shape.down.output + oy) * shape.across.output + ox;
          if (pixel < pixels.begin || pixel >= pixels.end) continue;
          const Index line =
              (in.z - shape.deep.origin(oz)) * shape.down.size + in.y - shape.down.origin(oy);
          const Index tap = line * shape.across.size + in.x - shape.across.origin(ox);
          sum += L::load(own + (pixel - pixels.begin) * shape.filter() + tap * channels + channel);
        }
      }
    }
    L::store(cell, sum);
  }
};

}  // namespace overspill::kernels
