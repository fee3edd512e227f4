// Pooling, products and convolutions.
#include "kernels/conv_reference.hpp"
#include "kernels/rig.hpp"
#include "kernels/unfolded.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

/// Overlapping windows with padding down, and a last window that hangs over the edge across.
struct MaxPoolCase {
  static constexpr Slide kDown{7, 4, 3, 2, 1};
  static constexpr Slide kAcross{5, 3, 2, 2, 0};
  static constexpr Index kInputs = kColumns * 2 * 7 * 5;
  static constexpr Index kOutputs = kColumns * 2 * 4 * 3;

  Floats x = random_floats(kInputs, 1);
  std::vector<Index> source = std::vector<Index>(kOutputs, -1);
  std::vector<std::uint8_t> tap = std::vector<std::uint8_t>(kOutputs);

  MaxPoolCase() {
    for (float& value : x) value = std::round(value) - 9;  // Ties, and nothing above the padding.
    for (Index o = 0; o < kOutputs; ++o) {
      const Index pixel = o / kColumns;
      for (Index t = 0; t < 6; ++t) {
        const Index y = pixel / 3 % 4 * 2 - 1 + t / 2;
        const Index across = pixel % 3 * 2 + t % 2;
        if (y < 0 || y >= 7 || across >= 5) continue;
        const Index i = ((pixel / 12 * 7 + y) * 5 + across) * kColumns + o % kColumns;
        if (source[o] >= 0 && x[i] <= x[source[o]]) continue;
        source[o] = i;
        tap[o] = t;
      }
    }
  }
};

/// Visits (input, output, weight) for a pooling of [2, 5, 2] to [2, 3, 3], which shrinks and grows.
template <class Visit>
void visit_bins(const Visit& visit) {
  const std::vector<std::vector<Index>> down{{0, 1}, {1, 2, 3}, {3, 4}};
  const std::vector<std::vector<Index>> across{{0}, {0, 1}, {1}};
  for (Index o = 0; o < 18 * kColumns; ++o) {
    const Index pixel = o / kColumns;
    const auto& ys = down[pixel / 3 % 3];
    const auto& xs = across[pixel % 3];
    for (const Index y : ys) {
      for (const Index x : xs) {
        visit(((pixel / 9 * 5 + y) * 2 + x) * kColumns + o % kColumns, o,
              1.0 / static_cast<double>(ys.size() * xs.size()));
      }
    }
  }
}

/// Runs each of `passes` by the back end's own choice, or by products on a few windows at a time.
void check_convolutions(Rig& rig, std::initializer_list<ConvPass> passes, bool unfolded) {
  const auto run = [&](const Convolve& call) {
    unfolded ? convolve_by_products(rig.launcher(), call) : rig.run(call);
  };
  for (const ConvShape& shape :
       {square_conv(3, 9, 7, 3, 10, 3, 1, 1), square_conv(1, 20, 5, 16, 8, 3, 2, 1),
        square_conv(1, 31, 9, 3, 17, 7, 2, 3), square_conv(2, 6, 6, 9, 5, 1, 2, 0),
        square_conv(5, 1, 2, 1, 3, 3, 1, 1), square_conv(2, 3, 3, 2, 2, 2, 1, 3),
        square_conv(2, 2, 2, 64, 128, 3, 1, 1)}) {
    const ConvReference reference(shape);
    const Workspace workspace =
        rig.workspace(unfolded ? MatMul::kLeastWorkspace + 21 * shape.filter() * kFloatBytes
                               : shape.workspace_bytes());
    const auto check = [&](ConvPass pass, const Floats& first, const Floats& second,
                           Doubles expected) {
      if (std::count(passes.begin(), passes.end(), pass) == 0) return;
      Convolve call{pass,  shape,    rig.put(first), rig.put(second), rig.result(expected.size()),
                    false, workspace};
      run(call);
      if (pass == ConvPass::weight_gradient) {
        call.accumulate = true;
        run(call);
        for (double& value : expected) value *= 2;
      }
      rig.expect(call.result, expected, 2e-5);  // A card may use Winograd's method or an FFT.
    };
    check(ConvPass::forward, reference.x, reference.w, reference.y);
    check(ConvPass::input_gradient, reference.dy, reference.w, reference.dx);
    check(ConvPass::weight_gradient, reference.x, reference.dy, reference.dw);
  }
}

}  // namespace

template <>
void conform<MaxPool>(Rig& rig) {
  const MaxPoolCase pool;
  float* y = rig.result(MaxPoolCase::kOutputs);
  auto* winner = rig.result<std::uint8_t>(MaxPoolCase::kOutputs);
  rig.run(
      MaxPool{rig.put(pool.x), y, winner, 2, MaxPoolCase::kDown, MaxPoolCase::kAcross, kColumns});
  rig.expect(y, tabulate(MaxPoolCase::kOutputs, [&](Index o) { return pool.x[pool.source[o]]; }));
  CHECK(rig.get(winner) == pool.tap);
}

template <>
void conform<MaxPoolGradient>(Rig& rig) {
  const MaxPoolCase pool;
  const Floats dy = random_floats(MaxPoolCase::kOutputs, 2);
  float* dx = rig.result(MaxPoolCase::kInputs);
  rig.run(MaxPoolGradient{rig.put(dy), rig.put(pool.tap), dx, 2, MaxPoolCase::kDown,
                          MaxPoolCase::kAcross, kColumns});
  Doubles expected(MaxPoolCase::kInputs);
  for (Index o = 0; o < MaxPoolCase::kOutputs; ++o) expected[pool.source[o]] += dy[o];
  rig.expect(dx, expected);
}

template <>
void conform<AdaptiveMeanPool>(Rig& rig) {
  const Floats x = random_floats(20 * kColumns, 1);
  Doubles expected(18 * kColumns);
  visit_bins([&](Index i, Index o, double weight) { expected[o] += weight * x[i]; });
  float* y = rig.result(18 * kColumns);
  rig.run(AdaptiveMeanPool{rig.put(x), y, 2, {5, 3}, {2, 3}, kColumns});
  rig.expect(y, expected);
}

template <>
void conform<AdaptiveMeanPoolGradient>(Rig& rig) {
  const Floats dy = random_floats(18 * kColumns, 1);
  Doubles expected(20 * kColumns);
  visit_bins([&](Index i, Index o, double weight) { expected[i] += weight * dy[o]; });
  float* dx = rig.result(20 * kColumns);
  rig.run(AdaptiveMeanPoolGradient{rig.put(dy), dx, 2, {5, 3}, {2, 3}, kColumns});
  rig.expect(dx, expected);
}

template <>
void conform<MatMul>(Rig& rig) {
  const Workspace workspace = rig.workspace(MatMul::workspace_bytes(19, 13, 2503));
  for (const auto& sizes :
       {std::array<Index, 3>{1, 1, 1}, {301, 37, 53}, {37, 301, 53}, {19, 13, 2503}}) {
    const Index m = sizes[0];
    const Index n = sizes[1];
    const Index k = sizes[2];
    const Floats a = random_floats(m * k, 1);
    const Floats b = random_floats(k * n, 2);
    for (int form = 0; form < 8; ++form) {
      const bool flip_a = (form & 1) != 0;
      const bool flip_b = (form & 2) != 0;
      const bool accumulate = (form & 4) != 0;
      float* c = accumulate ? rig.put(Floats(m * n, 5)) : rig.result(m * n);
      rig.run(MatMul{rig.put(a), flip_a, rig.put(b), flip_b, c, m, n, k, accumulate, workspace});
      rig.expect(c, tabulate(m * n, [&](Index i) {
                   double sum = accumulate ? 5 : 0;
                   for (Index d = 0; d < k; ++d) {
                     sum += double{a[flip_a ? d * m + i / n : i / n * k + d]} *
                            b[flip_b ? i % n * k + d : d * n + i % n];
                   }
                   return sum;
                 }));
    }
  }
}

template <>
void conform<Convolve>(Rig& rig) {
  check_convolutions(rig, {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient},
                     false);
}

template <>
void conform<Unfold>(Rig& rig) {
  check_convolutions(rig, {ConvPass::forward, ConvPass::weight_gradient}, true);
}

template <>
void conform<Fold>(Rig& rig) {
  check_convolutions(rig, {ConvPass::input_gradient}, true);
}

}  // namespace overspill::test
