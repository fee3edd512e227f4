// Pooling over [images, height, width, channels]. Gradients gather, so windows may overlap.
#pragma once

#include "kernels/extremes.hpp"
#include "kernels/window.hpp"

namespace overspill::kernels {

/// The Extreme of each window. `winner` is its tap, counted row by row, of at most 256.
struct MaxPool {
  Reals x;
  const float* scales;
  MutableReals y;
  std::uint8_t* winner;
  Index images;
  Slide down;
  Slide across;
  Index channels;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const {
    return {images * down.output * across.output, channels, down.size * across.size};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Pixel out(row, down.output, across.output);
    const Range ys = down.inputs_of(out.y);
    const Range xs = across.inputs_of(out.x);
    const Reals image = x + out.image * down.input * across.input * channels + channel;
    const Index origin = down.origin(out.y) * across.size + across.origin(out.x);
    const auto value = [&](Index iy, Index ix) {
      return L::load(image + (iy * across.input + ix) * channels);
    };
    const auto tap = [&](Index iy, Index ix) {
      return typename L::Int{} + static_cast<std::int32_t>(iy * across.size + ix - origin);
    };
    Extreme<L> extreme(scales, channel, value(ys.begin, xs.begin), tap(ys.begin, xs.begin));
    for (Index iy = ys.begin; iy < ys.end; ++iy) {
      for (Index ix = xs.begin; ix < xs.end; ++ix) extreme.offer(value(iy, ix), tap(iy, ix));
    }
    L::store(y + row * channels + channel, extreme.value());
    L::store(winner + row * channels + channel, extreme.place());
  }
};

struct MaxPoolGradient {
  Reals dy;
  const std::uint8_t* winner;
  MutableReals dx;
  Index images;
  Slide down;
  Slide across;
  Index channels;

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float value(Index row, Index channel) const {
    const Pixel in(row, down.input, across.input);
    const Range ys = down.outputs_of(in.y);
    const Range xs = across.outputs_of(in.x);
    typename L::Float sum{};
    for (Index oy = ys.begin; oy < ys.end; ++oy) {
      for (Index ox = xs.begin; ox < xs.end; ++ox) {
        const Index i = ((in.image * down.output + oy) * across.output + ox) * channels + channel;
        const auto tap = static_cast<std::int32_t>((in.y - down.origin(oy)) * across.size + in.x -
                                                   across.origin(ox));
        sum += where(L::load(winner + i) == tap, L::load(dy + i), typename L::Float{});
      }
    }
    return sum;
  }

  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, dx); }
  [[nodiscard]] Grid grid() const { return {images * down.input * across.input, channels, 2}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    L::store(dx + row * channels + channel, value<L>(row, channel));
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
  Reals x;
  MutableReals y;
  Index images;
  Bins down;
  Bins across;
  Index channels;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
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
  Reals dy;
  MutableReals dx;
  Index images;
  Bins down;
  Bins across;
  Index channels;

  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, dx); }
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
