#include "kernels/references.hpp"
#include "kernels/trees.hpp"

namespace overspill::test {

using namespace kernels;

template <>
void conform<Moments<DenseRows>>(Rig& rig) {
  // A full tile and a short one, far from zero, where a sum of squares would lose the variance.
  constexpr Index kFull = 2100;
  const Index c = rig.columns;
  Floats x = random_floats((kFull + 3) * c, 1);
  for (float& value : x) value += 1000;
  const float* stored = rig.put(x);
  float* moments = rig.result(2 * c);
  const NormCoefficients norm{
      nullptr, nullptr, rig.put(Floats(c, 2)), rig.put(Floats(c, 3)), rig.result(4 * c), c,
      1e-3F,   0};
  rig.run(Moments<DenseRows>{{stored}, moments, rig.tree(kFull, 2), 0});
  rig.run(Moments<DenseRows>{{stored + kFull * c}, moments, rig.tree(3, 2), kFull, norm});
  const Doubles expected = moments_of(widened(x), kFull + 3, c);
  rig.expect(moments, expected, 1e-4);
  rig.expect(norm.coefficients, tabulate(4 * c, [&](Index i) {
               const double inverse = 1 / std::sqrt(1e-3 * expected[c + i % c]);
               return std::array{expected[i % c], inverse, 2 * inverse, 3.0}.at(i / c);
             }));
}

template <>
void conform<NormCoefficients>(Rig& rig) {
  const NormCase layer{rig.columns};
  const float* given = rig.put(layer.coefficients);
  float* result = rig.result(4 * rig.columns);
  rig.run(NormCoefficients{given, rig.put(Floats(rig.columns, 7)), given + 2 * rig.columns,
                           given + 3 * rig.columns, result, rig.columns, 0.5F, 0.5F});
  rig.expect(result, tabulate(4 * rig.columns, [&](Index i) {
               if (i / rig.columns == 1) return 0.5;
               return layer.coefficients[i] * (i / rig.columns == 2 ? 0.5 : 1);
             }));
}

template <>
void conform<Many<UpdateRunningMoments>>(Rig& rig) {
  const NormCase layer{rig.columns};
  float* mean = rig.put(Floats(rig.columns, 3));
  float* variance = rig.put(Floats(rig.columns, 2));
  rig.run(Many<UpdateRunningMoments>{
      {{rig.put(layer.coefficients), mean, variance, rig.columns, 5, 0.1F}}, 1});
  rig.expect(mean, tabulate(rig.columns, [&](Index c) { return 2.7 + 0.1 * layer.at(0, c); }));
  rig.expect(variance,
             tabulate(rig.columns, [&](Index c) { return 1.8 + 0.1 * layer.at(1, c) / 4; }));
}

template <>
void conform<Normalize>(Rig& rig) {
  const NormCase norm{rig.columns};
  const NormCase other{rig.columns, 7};
  const Floats x = random_floats(rig.cells, 1);
  const Floats residual = random_floats(rig.cells, 2);
  Normalize call{rig.put(x), rig.put(norm.coefficients), rig.result(rig.cells), kRows, rig.columns,
                 1};
  rig.run(call);
  rig.expect(call.y, tabulate(rig.cells, [&](Index i) { return norm.apply(x[i], i); }));

  call.slope = 0.2F;
  call.residual = rig.put(residual);
  call.mask = rig.result<std::uint8_t>(ceil_div(kRows, 8) * rig.columns);
  for (const bool normed : {false, true}) {
    call.residual_coefficients = normed ? rig.put(other.coefficients) : nullptr;
    rig.run(call);
    const Doubles sums = tabulate(rig.cells, [&](Index i) {
      return norm.apply(x[i], i) + (normed ? other.apply(residual[i], i) : residual[i]);
    });
    rig.expect(call.y, tabulate(rig.cells, [&](Index i) { return leaky(sums[i]); }));
    CHECK(rig.get(call.mask) == mask_of(sums, rig.columns));
  }
}

template <>
void conform<NormGradientSums>(Rig& rig) {
  const NormCase norm{rig.columns};
  const Floats x = random_floats(rig.cells, 1);
  const Floats dy = random_floats(rig.cells, 2);
  NormGradientSums call{rig.put(x),
                        rig.put(dy),
                        rig.put(norm.coefficients),
                        rig.result(2 * rig.columns),
                        rig.tree(kRows, 2),
                        false,
                        0.2F};
  rig.run(call);
  rig.expect(call.sums, norm.gradient_sums(widened(x), norm.gated(widened(x), dy), kRows));

  const Floats more = random_floats(rig.cells, 5);
  const Floats signs = random_floats(rig.cells, 6);
  call.gated = rig.result(rig.cells);
  call.mask = rig.put(mask_of(widened(signs), rig.columns));
  call.more_dy = rig.put(more);
  rig.run(call);
  const Doubles gated =
      tabulate(rig.cells, [&](Index i) { return (dy[i] + more[i]) * (signs[i] > 0 ? 1 : 0.2); });
  rig.expect(call.gated, gated);
  rig.expect(call.sums, norm.gradient_sums(widened(x), gated, kRows));

  call.accumulate = true;
  rig.run(call);
  const Doubles once = norm.gradient_sums(widened(x), gated, kRows);
  rig.expect(call.sums, tabulate(2 * rig.columns, [&](Index i) { return 2 * once[i]; }));
}

template <>
void conform<NormGradient>(Rig& rig) {
  const NormCase norm{rig.columns};
  const Floats x = random_floats(rig.cells, 1);
  const Floats dy = random_floats(rig.cells, 2);
  float* dx = rig.result(rig.cells);
  rig.run(NormGradient{rig.put(x), rig.put(dy), norm.totals(rig), dx, kRows, rig.columns, 0.2F});
  rig.expect(dx, norm.gradient(widened(x), norm.gated(widened(x), dy)));
}

template <>
void conform<PooledNormGradient<MaxRowsGradient>>(Rig& rig) {
  const NormCase norm{rig.columns};
  const Floats x = random_floats(3 * rig.cells, 1);
  const Floats dy = random_floats(rig.cells, 2);
  const Extremes maxima(widened(x), 3, mixed_scales(rig.columns));
  const MaxRowsGradient pooled{
      rig.put(dy), maxima.put_winners(rig), rig.result(3 * rig.cells), kRows, 3, rig.columns};
  rig.run(PooledNormGradient<MaxRowsGradient>{pooled, rig.put(x), norm.totals(rig)});
  rig.expect(pooled.dx, norm.gradient(widened(x), maxima.scatter(dy)));
}

}  // namespace overspill::test
