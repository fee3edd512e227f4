#include "kernels/rig.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

/// Random operands and all three results, from the definition.
struct DepthwiseCase {
  DepthwiseShape s;
  Floats x = random_floats(s.images * s.down.input * s.across.input * s.channels, 1);
  Floats w = random_floats(s.taps() * s.channels, 2);
  Floats dy = random_floats(s.images * s.down.output * s.across.output * s.channels, 3);
  Doubles y = Doubles(dy.size());
  Doubles dx = Doubles(x.size());
  Doubles parts = Doubles(s.images * s.down.output * w.size());

  explicit DepthwiseCase(const DepthwiseShape& shape) : s(shape) {
    for (Index out = 0; out < std::ssize(y); ++out) {
      const Index line = out / s.channels / s.across.output;
      for (Index tap = 0; tap < s.taps(); ++tap) {
        const Index row =
            line % s.down.output * s.down.stride - s.down.padding + tap / s.across.size;
        const Index column = out / s.channels % s.across.output * s.across.stride -
                             s.across.padding + tap % s.across.size;
        if (row < 0 || row >= s.down.input || column < 0 || column >= s.across.input) continue;
        const Index in =
            ((line / s.down.output * s.down.input + row) * s.across.input + column) * s.channels +
            out % s.channels;
        const Index weight = tap * s.channels + out % s.channels;
        y[out] += double{x[in]} * w[weight];
        dx[in] += double{dy[out]} * w[weight];
        parts[line * std::ssize(w) + weight] += double{dy[out]} * x[in];
      }
    }
  }
};

/// In the second, strides skip pixels and some windows lie wholly in the padding.
std::array<DepthwiseCase, 2> depthwise_cases(Index channels) {
  return {DepthwiseCase({3, {7, 7, 3, 1, 1}, {9, 5, 5, 2, 2}, channels}),
          DepthwiseCase({2, {8, 4, 2, 3, 2}, {4, 2, 1, 2, 0}, channels})};
}

}  // namespace

template <>
void conform<Depthwise>(Rig& rig) {
  for (const DepthwiseCase& one : depthwise_cases(rig.columns)) {
    float* y = rig.result(std::ssize(one.y));
    rig.run(Depthwise{rig.put(one.x), rig.put(one.w), y, one.s});
    rig.expect(y, one.y);
  }
}

template <>
void conform<DepthwiseInputGradient>(Rig& rig) {
  for (const DepthwiseCase& one : depthwise_cases(rig.columns)) {
    float* dx = rig.result(std::ssize(one.dx));
    rig.run(DepthwiseInputGradient{rig.put(one.dy), rig.put(one.w), dx, one.s});
    rig.expect(dx, one.dx);
  }
}

template <>
void conform<DepthwiseWeightParts>(Rig& rig) {
  for (const DepthwiseCase& one : depthwise_cases(rig.columns)) {
    float* parts = rig.result(std::ssize(one.parts));
    rig.run(DepthwiseWeightParts{rig.put(one.x), rig.put(one.dy), parts, one.s});
    rig.expect(parts, one.parts);
  }
}

}  // namespace overspill::test
