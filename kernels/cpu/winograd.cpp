// Winograd's F(2 x 2, 3 x 3), as in Lavin and Gray's "Fast Algorithms for Convolutional Neural
// Networks". A patch of 2 x 2 outputs takes 16 products for each pair of channels, and not 36. Its
// factors are only 1 and 1/2, so it rounds about as the plain sum does. The taps of a third axis
// count as further channels.
#include <dnnl.h>

#include <array>
#include <stdexcept>

#include "grid.hpp"
#include "libraries.hpp"
#include "threads.hpp"

namespace overspill::kernels::cpu {
namespace {

constexpr Index kPlanes = 16;

template <class Float, std::size_t kSide>
using Square = std::array<std::array<Float, kSide>, kSide>;

/// Applies `rule` down the columns of what `cell` reads, and then along the rows.
template <std::size_t kSide, class Cell, class Rule>
OVERSPILL_SHARED auto transformed(const Cell& cell, const Rule& rule) {
  using Float = decltype(cell(0, 0));
  using Line = std::array<Float, kSide>;
  constexpr std::size_t kResultSide = std::tuple_size_v<decltype(rule(Line()))>;
  std::array<Line, kResultSide> halfway;
  for (std::size_t x = 0; x < kSide; ++x) {
    Line column;
    for (std::size_t y = 0; y < kSide; ++y) column[y] = cell(y, x);
    const auto result = rule(column);
    for (std::size_t y = 0; y < kResultSide; ++y) halfway[y][x] = result[y];
  }
  Square<Float, kResultSide> square;
  for (std::size_t y = 0; y < kResultSide; ++y) square[y] = rule(halfway[y]);
  return square;
}

/// A matrix for each of the 16 products. A gap keeps them from sharing the sets of a cache.
struct Planes {
  float* first;
  Index rows;
  Index columns;

  [[nodiscard]] Index stride() const { return (rows * columns / 64 * 4 + 5) * 16; }
  [[nodiscard]] float* end() const { return first + kPlanes * stride(); }
  [[nodiscard]] float* plane(Index number) const { return first + number * stride(); }

  /// The same with each `depth` rows as one.
  [[nodiscard]] Planes joining(Index depth) const { return {first, rows / depth, columns * depth}; }

  template <class L>
  OVERSPILL_SHARED void store(Index row, Index column,
                              const Square<typename L::Float, 4>& square) const {
    for (Index i = 0; i < kPlanes; ++i)
      L::store(plane(i) + row * columns + column, square[i / 4][i % 4]);
  }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED auto reader(Index row, Index column) const {
    return [*this, at = row * columns + column](Index y, Index x) {
      return L::load(plane(4 * y + x) + at);
    };
  }
};

/// Some of the patches of a tensor of images.
template <class Number>
struct Patches {
  Number* images;
  Index height;
  Index width;
  Index top;  ///< Where the first patch begins, beside `left`. It may be outside.
  Index left;
  Index down;  ///< The count of patches, beside `across`.
  Index across;
  Planes planes;
  Range own;
  Slide deep;  ///< A patch has a row of the planes for each of its taps.

  [[nodiscard]] Grid grid() const {
    return {(own.end - own.begin) * deep.size, planes.columns, kPlanes};
  }

  /// Gives the address of a patch's pixel, or null outside the image.
  [[nodiscard]] OVERSPILL_SHARED auto pixels(Index row, Index channel) const {
    const Index number = quotient(row, deep.size);
    const Voxel patch(own.begin + number, deep.output, down, across);
    const Index z = deep.origin(patch.z) + row - number * deep.size;
    return [*this, patch, z, channel](Index dy, Index dx) -> Number* {
      const Index y = top + 2 * patch.y + dy;
      const Index x = left + 2 * patch.x + dx;
      if (z < 0 || z >= deep.input || y < 0 || y >= height || x < 0 || x >= width) return nullptr;
      return images + (((patch.image * deep.input + z) * height + y) * width + x) * planes.columns +
             channel;
    };
  }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED auto reader(Index row, Index channel) const {
    return [pixel = pixels(row, channel)](Index y, Index x) {
      const float* at = pixel(y, x);
      return at != nullptr ? L::load(at) : typename L::Float{};
    };
  }
};

struct SpreadInputs : Patches<const float> {
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    planes.store<L>(row, channel, transformed<4>(reader<L>(row, channel), [](const auto& d) {
                      return std::array{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
                    }));
  }
};

struct GatherOutputs : Patches<float> {
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const auto square = transformed<4>(planes.reader<L>(row, channel), [](const auto& m) {
      return std::array{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
    });
    const auto pixel = pixels(row, channel);
    for (Index i = 0; i < 4; ++i) {
      if (float* cell = pixel(i / 2, i % 2)) L::store(cell, square[i / 2][i % 2]);
    }
  }
};

/// The gradient of GatherOutputs.
struct SpreadOutputs : Patches<const float> {
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    planes.store<L>(row, channel, transformed<2>(reader<L>(row, channel), [](const auto& y) {
                      return std::array{y[0], y[0] + y[1], y[0] - y[1], 0.0F - y[1]};
                    }));
  }
};

struct SpreadWeights {
  const float* weights;
  Planes planes;
  bool flips;  ///< Then the rows go by tap, from the last, and not by filter.
  Index depth;

  [[nodiscard]] Grid grid() const { return {planes.rows, planes.columns, kPlanes}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index filters = planes.rows / depth;
    const Index source = flips ? (row % filters + 1) * depth - 1 - row / filters : row;
    const auto tap = [&](Index y, Index x) {
      return L::load(weights + (9 * source + (flips ? 8 - 3 * y - x : 3 * y + x)) * planes.columns +
                     column);
    };
    planes.store<L>(
        row, column, transformed<3>(tap, [](const auto& g) {
          return std::array{g[0], (g[0] + g[2] + g[1]) * 0.5F, (g[0] + g[2] - g[1]) * 0.5F, g[2]};
        }));
  }
};

/// The gradient of SpreadWeights.
struct GatherWeights {
  float* weights;
  Planes planes;
  bool accumulate;

  [[nodiscard]] Grid grid() const { return {planes.rows, planes.columns, kPlanes}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const auto square = transformed<4>(planes.reader<L>(row, column), [](const auto& u) {
      return std::array{u[0] + (u[1] + u[2]) * 0.5F, (u[1] - u[2]) * 0.5F,
                        u[3] + (u[1] + u[2]) * 0.5F};
    });
    for (Index tap = 0; tap < 9; ++tap) {
      float* cell = weights + (9 * row + tap) * planes.columns + column;
      L::store(cell,
               accumulate ? L::load(cell) + square[tap / 3][tap % 3] : square[tap / 3][tap % 3]);
    }
  }
};

/// c[m, n] = a[m, k] b[k, n] in each plane. `order` says which of the two are stored transposed.
void multiply_planes(const char* order, Planes a, Planes b, Planes c, Index m, Index k, bool adds) {
  for_each_piece(kPlanes, [&](Index i) {
    if (dnnl_sgemm(order[0], order[1], m, c.columns, k, 1, a.plane(i), a.columns, b.plane(i),
                   b.columns, adds ? 1 : 0, c.plane(i), c.columns) != dnnl_success)
      throw std::runtime_error("oneDNN failed to multiply two matrices");
  });
}

/// How many patches go through the planes at once. Zero if the plain convolution is as fast.
Index patches_at_once(const Convolve& call, Index patches, Index free_floats) {
  constexpr Index kLeastChannels = 64;
  constexpr Index kLeastPatches = 96;  // Fewer do not repay spreading the weights.
  constexpr Index kCachedFloats = Index{1} << 19U;
  const ConvShape& s = call.shape;
  const auto suits = [](const Slide& one) {
    return one.size == 3 && one.stride == 1 && one.padding <= 2;
  };
  if (s.groups > 1 || !suits(s.down) || !suits(s.across) || s.deep.stride > 1 ||
      s.deep.padding >= s.deep.size || lesser(s.inputs, s.outputs) < kLeastChannels)
    return 0;
  const Index each =
      kPlanes * (s.inputs + s.outputs + (s.deep.size - 1) * greater(s.inputs, s.outputs));
  const Index most =
      lesser(lesser(greater(kCachedFloats / each, 4 * kLeastPatches), free_floats / each), patches);
  return most < kLeastPatches ? 0 : ceil_div(patches, ceil_div(patches, most));
}

}  // namespace

bool try_winograd(const Convolve& call) {
  const ConvShape& s = call.shape;
  const bool goes_back = call.pass == ConvPass::input_gradient;
  // The input's gradient is a convolution the other way, with the weights flipped.
  const auto forward = [&](const Slide& one) {
    return goes_back ? Slide{one.output, one.input, one.size, 1, one.size - 1 - one.padding} : one;
  };
  const Slide deep = forward(s.deep);
  const Slide plain = Slide::identity(deep.output);
  const Slide down = forward(s.down);
  const Slide across = forward(s.across);
  const Index rows = ceil_div(down.output, 2);
  const Index columns = ceil_div(across.output, 2);
  const Index patches = s.images * deep.output * rows * columns;
  const Planes weights{static_cast<float*>(call.workspace.data), s.outputs * deep.size, s.inputs};
  const Index gaps = 2 * kPlanes * Planes{}.stride();
  const Index at_once = patches_at_once(
      call, patches, call.workspace.bytes / kFloatBytes - kPlanes * weights.stride() - gaps);
  if (at_once == 0) return false;

  const Planes from{weights.end(), at_once * deep.size, goes_back ? s.outputs : s.inputs};
  const Planes to{from.end(), at_once, goes_back ? s.inputs : s.outputs};
  const Planes windows = from.joining(deep.size);
  const Planes filters = weights.joining(goes_back ? 1 : deep.size);
  if (call.pass != ConvPass::weight_gradient)
    run_grid(SpreadWeights{call.second.floats(), weights, goes_back, deep.size});
  for (Index first = 0; first < patches; first += at_once) {
    const Range own{first, lesser(first + at_once, patches)};
    run_grid(SpreadInputs{{call.first.floats(), down.input, across.input, -down.padding,
                           -across.padding, rows, columns, from, own, deep}});
    if (call.pass == ConvPass::weight_gradient) {
      run_grid(SpreadOutputs{
          {call.second.floats(), down.output, across.output, 0, 0, rows, columns, to, own, plain}});
      multiply_planes("TN", to, windows, filters, s.outputs, own.end - first, first > 0);
    } else {
      multiply_planes(goes_back ? "NN" : "NT", windows, filters, to, own.end - first,
                      windows.columns, false);
      run_grid(GatherOutputs{
          {call.result.floats(), down.output, across.output, 0, 0, rows, columns, to, own, plain}});
    }
  }
  if (call.pass == ConvPass::weight_gradient)
    run_grid(GatherWeights{call.result.floats(), weights, call.accumulate});
  return true;
}

}  // namespace overspill::kernels::cpu
