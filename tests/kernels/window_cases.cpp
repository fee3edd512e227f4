// Pooling, products and convolutions.
#include "kernels/conv_reference.hpp"
#include "kernels/references.hpp"
#include "kernels/unfolded.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

/// Overlapping windows with padding down, and a last window that hangs over the edge across.
struct MaxPoolCase {
  static constexpr Slide kDown{7, 4, 3, 2, 1};
  static constexpr Slide kAcross{5, 3, 2, 2, 0};
  const Rig& rig;
  Floats scales;
  Index inputs = rig.columns * 2 * 7 * 5;
  Index outputs = rig.columns * 2 * 4 * 3;
  Floats x = random_floats(inputs, 1);
  std::vector<Index> source = std::vector<Index>(outputs, -1);
  std::vector<std::uint8_t> tap = std::vector<std::uint8_t>(outputs);

  [[nodiscard]] Doubles scatter(const Floats& dy) const {
    Doubles dx(inputs);
    for (Index o = 0; o < outputs; ++o) dx[source[o]] += dy[o];
    return dx;
  }
  [[nodiscard]] MaxPoolGradient gradient(Rig& on, const Floats& dy) const {
    return {on.put(dy), on.put(tap), on.result(inputs), 2, kDown, kAcross, rig.columns};
  }

  MaxPoolCase(const Rig& sizes, bool scaled)
      : rig(sizes), scales(scaled ? mixed_scales(rig.columns) : Floats(rig.columns, 1)) {
    for (float& value : x) value = std::round(value) - 9;  // Ties, and nothing above the padding.
    for (Index o = 0; o < outputs; ++o) {
      const float scale = scales[o % rig.columns];
      const Index pixel = o / rig.columns;
      for (Index t = 0; t < 6; ++t) {
        const Index y = pixel / 3 % 4 * 2 - 1 + t / 2;
        const Index across = pixel % 3 * 2 + t % 2;
        if (y < 0 || y >= 7 || across >= 5) continue;
        const Index i = ((pixel / 12 * 7 + y) * 5 + across) * rig.columns + o % rig.columns;
        if (source[o] >= 0 && x[i] * scale <= x[source[o]] * scale) continue;
        source[o] = i;
        tap[o] = t;
      }
    }
  }
};

/// Visits (input, output, weight) for a pooling of [2, 5, 2] to [2, 3, 3], which shrinks and grows.
template <class Visit>
void visit_bins(const Rig& rig, const Visit& visit) {
  const std::vector<std::vector<Index>> down{{0, 1}, {1, 2, 3}, {3, 4}};
  const std::vector<std::vector<Index>> across{{0}, {0, 1}, {1}};
  for (Index o = 0; o < 18 * rig.columns; ++o) {
    const Index pixel = o / rig.columns;
    const auto& ys = down[pixel / 3 % 3];
    const auto& xs = across[pixel % 3];
    for (const Index y : ys) {
      for (const Index x : xs) {
        visit(((pixel / 9 * 5 + y) * 2 + x) * rig.columns + o % rig.columns, o,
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
        square_conv(2, 2, 2, 64, 128, 3, 1, 1), square_conv(3, 7, 5, 12, 24, 3, 1, 1, 3),
        square_conv(2, 9, 6, 12, 10, 3, 2, 1, 2), square_conv(2, 5, 5, 4, 8, 1, 1, 0, 4),
        with_depth(square_conv(2, 4, 5, 3, 8, 3, 1, 1), 3, 3, 1, 1),
        with_depth(square_conv(1, 3, 4, 4, 6, 2, 2, 0, 2), 14, 3, 2, 1)}) {
    const ConvReference reference(shape);
    const Workspace workspace = rig.workspace(
        unfolded ? MatMul::kLeastWorkspace + 21 * shape.groups * shape.filter() * kFloatBytes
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
  for (const bool scaled : {false, true}) {
    const MaxPoolCase pool(rig, scaled);
    float* y = rig.result(pool.outputs);
    auto* winner = rig.result<std::uint8_t>(pool.outputs);
    rig.run(MaxPool{rig.put(pool.x), scaled ? rig.put(pool.scales) : nullptr, y, winner, 2,
                    MaxPoolCase::kDown, MaxPoolCase::kAcross, rig.columns});
    rig.expect(y, tabulate(pool.outputs, [&](Index o) { return pool.x[pool.source[o]]; }));
    CHECK(rig.get(winner) == pool.tap);
  }
}

template <>
void conform<MaxPoolGradient>(Rig& rig) {
  const MaxPoolCase pool(rig, false);
  const Floats dy = random_floats(pool.outputs, 2);
  const MaxPoolGradient call = pool.gradient(rig, dy);
  rig.run(call);
  rig.expect(call.dx, pool.scatter(dy));
}

template <>
void conform<PooledNormGradient<MaxPoolGradient>>(Rig& rig) {
  const MaxPoolCase pool(rig, true);
  const NormCase norm{rig.columns};
  const Floats dy = random_floats(pool.outputs, 2);
  const PooledNormGradient<MaxPoolGradient> call{pool.gradient(rig, dy), rig.put(pool.x),
                                                 norm.totals(rig)};
  rig.run(call);
  rig.expect(call.pooled.dx, norm.gradient(widened(pool.x), pool.scatter(dy)));
}

template <>
void conform<AdaptiveMeanPool>(Rig& rig) {
  const Floats x = random_floats(20 * rig.columns, 1);
  Doubles expected(18 * rig.columns);
  visit_bins(rig, [&](Index i, Index o, double weight) { expected[o] += weight * x[i]; });
  float* y = rig.result(18 * rig.columns);
  rig.run(AdaptiveMeanPool{rig.put(x), y, 2, {5, 3}, {2, 3}, rig.columns});
  rig.expect(y, expected);
}

template <>
void conform<AdaptiveMeanPoolGradient>(Rig& rig) {
  const Floats dy = random_floats(18 * rig.columns, 1);
  Doubles expected(20 * rig.columns);
  visit_bins(rig, [&](Index i, Index o, double weight) { expected[i] += weight * dy[o]; });
  float* dx = rig.result(20 * rig.columns);
  rig.run(AdaptiveMeanPoolGradient{rig.put(dy), dx, 2, {5, 3}, {2, 3}, rig.columns});
  rig.expect(dx, expected);
}

template <>
void conform<MatMul>(Rig& rig) {
  const Workspace workspace = rig.workspace(MatMul::workspace_bytes(19, 13, 2503));
  for (const auto& sizes : {std::array<Index, 4>{1, 1, 1, 1},
                            {301, 37, 53, 1},
                            {37, 301, 53, 1},
                            {19, 13, 2503, 1},
                            {7, 30, 9, 5}}) {
    const Index m = sizes[0];
    const Index n = sizes[1];
    const Index k = sizes[2];
    const Index batch = sizes[3];
    const Floats a = random_floats(batch * m * k, 1);
    const Floats b = random_floats(batch * k * n, 2);
    for (int form = 0; form < 8; ++form) {
      const bool flip_a = (form & 1) != 0;
      const bool flip_b = (form & 2) != 0;
      const bool accumulate = (form & 4) != 0;
      float* c = accumulate ? rig.put(Floats(batch * m * n, 5)) : rig.result(batch * m * n);
      rig.run(
          MatMul{rig.put(a), flip_a, rig.put(b), flip_b, c, m, n, k, accumulate, workspace, batch});
      rig.expect(c, tabulate(batch * m * n, [&](Index cell) {
                   const float* left = &a[cell / (m * n) * m * k];
                   const float* right = &b[cell / (m * n) * k * n];
                   const Index i = cell % (m * n);
                   double sum = accumulate ? 5 : 0;
                   for (Index d = 0; d < k; ++d) {
                     sum += double{left[flip_a ? d * m + i / n : i / n * k + d]} *
                            right[flip_b ? i % n * k + d : d * n + i % n];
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
