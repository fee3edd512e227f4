// Pooling over [images, height, width, channels]. Gradients gather, so windows may overlap.
#pragma once

#include "kernels/window.hpp"

namespace overspill::kernels {

/// `winner` is the first tap, counted row by row, that has the maximum. A window has at most 256.
struct MaxPool {
  const float* x;
  float* y;
  std::uint8_t* winner;
  Index images;
  Slide down;
  Slide across;
  Index channels;

  [[nodiscard]] Grid grid() const {
    return {images * down.output * across.output, channels, down.size * across.size};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Pixel out(row, down.output, across.output);
    const Range ys = down.inputs_of(out.y);
    const Range xs = across.inputs_of(out.x);
    const float* image = x + out.image * down.input * across.input * channels + channel;
    const Index origin = down.origin(out.y) * across.size + across.origin(out.x);
    auto best = L::load(image + (ys.begin * across.input + xs.begin) * channels);
    auto where =
        typename L::Int{} + static_cast<std::int32_t>(ys.begin * across.size + xs.begin - origin);
    for (Index iy = ys.begin; iy < ys.end; ++iy) {
      for (Index ix = xs.begin; ix < xs.end; ++ix) {
        const auto value = L::load(image + (iy * across.input + ix) * channels);
        const auto tap = static_cast<std::int32_t>(iy * across.size + ix - origin);
        where = value > best ? typename L::Int{} + tap : where;
        best = value > best ? value : best;
      }
    }
    L::store(y + row * channels + channel, best);
    L::store(winner + row * channels + channel, where);
  }
};

struct MaxPoolGradient {
  const float* dy;
  const std::uint8_t* winner;
  float* dx;
  Index images;
  Slide down;
  Slide across;
  Index channels;

  [[nodiscard]] Grid grid() const { return {images * down.input * across.input, channels, 2}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Pixel in(row, down.input, across.input);
    const Range ys = down.outputs_of(in.y);
    const Range xs = across.outputs_of(in.x);
    typename L::Float sum{};
    for (Index oy = ys.begin; oy < ys.end; ++oy) {
      for (Index ox = xs.begin; ox < xs.end; ++ox) {
        const Index i = ((in.image * down.output + oy) * across.output + ox) * channels + channel;
        const auto tap = static_cast<std::int32_t>((in.y - down.origin(oy)) * across.size + in.x -
                                                   across.origin(ox));
        const auto gradient = L::load(dy + i);
        sum += L::load(winner + i) == tap ? gradient : typename L::Float{};
      }
    }
    L::store(dx + row * channels + channel, sum);
  }
};

/// One axis of adaptive pooling, with PyTorch's windows.
struct Bins {
  Index input;
  Index output;

  [[nodiscard]] OVERSPILL_SHARED Range inputs_of(Index out) const {
    return {out * input / output, ceil_div((out + 1) * input, output)};
  }
  [[nodiscard]] OVERSPILL_SHARED Range outputs_of(Index in) const {
    return {in * output / input, ceil_div((in + 1) * output, input)};
  }
  [[nodiscard]] OVERSPILL_SHARED Index width(Index out) const {
    return inputs_of(out).end - inputs_of(out).begin;
  }
};

struct AdaptiveMeanPool {
  const float* x;
  float* y;
  Index images;
  Bins down;
  Bins across;
  Index channels;

  [[nodiscard]] Grid grid() const {
    return {images * down.output * across.output, channels, down.width(0) * across.width(0)};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Pixel out(row, down.output, across.output);
    const Range ys = down.inputs_of(out.y);
    const Range xs = across.inputs_of(out.x);
    typename L::Float sum{};
    for (Index iy = ys.begin; iy < ys.end; ++iy) {
      for (Index ix = xs.begin; ix < xs.end; ++ix) {
        sum +=
            L::load(x + ((out.image * down.input + iy) * across.input + ix) * channels + channel);
      }
    }
    L::store(y + row * channels + channel,
             sum / static_cast<float>(down.width(out.y) * across.width(out.x)));
  }
};

struct AdaptiveMeanPoolGradient {
  const float* dy;
  float* dx;
  Index images;
  Bins down;
  Bins across;
  Index channels;

  [[nodiscard]] Grid grid() const { return {images * down.input * across.input, channels, 4}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Pixel in(row, down.input, across.input);
    const Range ys = down.outputs_of(in.y);
    const Range xs = across.outputs_of(in.x);
    typename L::Float sum{};
    for (Index oy = ys.begin; oy < ys.end; ++oy) {
      for (Index ox = xs.begin; ox < xs.end; ++ox) {
        const Index i = ((in.image * down.output + oy) * across.output + ox) * channels + channel;
        sum += L::load(dy + i) / static_cast<float>(down.width(oy) * across.width(ox));
      }
    }
    L::store(dx + row * channels + channel, sum);
  }
};

}  // namespace overspill::kernels
