#include "kernels/rig.hpp"
#include "kernels/trees.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

/// The means and then the M2s of some rows.
Doubles moments_of(const float* x, Index rows) {
  Doubles moments(2 * kColumns);
  for (Index i = 0; i < rows * kColumns; ++i)
    moments[i % kColumns] += x[i] / static_cast<double>(rows);
  for (Index i = 0; i < rows * kColumns; ++i) {
    moments[kColumns + i % kColumns] += std::pow(x[i] - moments[i % kColumns], 2);
  }
  return moments;
}

/// Its scales have both signs.
struct Layer {
  Floats x = random_floats(kCells, 1);
  Floats dy = random_floats(kCells, 2);
  Floats coefficients = random_floats(4 * kColumns, 3);

  [[nodiscard]] double at(Index row, Index i) const {
    return coefficients[row * kColumns + i % kColumns];
  }
  [[nodiscard]] double x_hat(Index i) const { return (x[i] - at(0, i)) * at(1, i); }
};

}  // namespace

template <>
void conform<GroupMoments>(Rig& rig) {
  const Layer layer;
  float* moments = rig.result(4 * kColumns);
  rig.run(GroupMoments{rig.put(layer.x), moments, kRows, 100, kColumns});
  Doubles expected = moments_of(layer.x.data(), 100);
  for (const double value : moments_of(&layer.x[100 * kColumns], kRows - 100))
    expected.push_back(value);
  rig.expect(moments, expected);
}

template <>
void conform<MergeMoments>(Rig& rig) {
  // A full tile and a short one, far from zero, where a sum of squares would lose the variance.
  constexpr Index kFull = 4200;
  Floats x = random_floats((kFull + 3) * kColumns, 1);
  for (float& value : x) value += 1000;
  const float* stored = rig.put(x);
  float* moments = rig.result(2 * kColumns);
  float* scratch = rig.result(tree_floats(kFull, 2 * kColumns));
  accumulate_moments(rig.launcher(), stored, kFull, kColumns, moments, 0, scratch);
  accumulate_moments(rig.launcher(), stored + kFull * kColumns, 3, kColumns, moments, kFull,
                     scratch);
  rig.expect(moments, moments_of(x.data(), kFull + 3), 1e-4);
}

template <>
void conform<NormCoefficients>(Rig& rig) {
  const Layer layer;
  const float* given = rig.put(layer.coefficients);
  float* result = rig.result(4 * kColumns);
  rig.run(NormCoefficients{given, rig.put(Floats(kColumns, 7)), given + 2 * kColumns,
                           given + 3 * kColumns, result, kColumns, 0.5F, 0.5F});
  rig.expect(result, tabulate(4 * kColumns, [&](Index i) {
               if (i / kColumns == 1) return 0.5;
               return layer.coefficients[i] * (i / kColumns == 2 ? 0.5 : 1);
             }));
}

template <>
void conform<UpdateRunningMoments>(Rig& rig) {
  const Layer layer;
  float* mean = rig.put(Floats(kColumns, 3));
  float* variance = rig.put(Floats(kColumns, 2));
  rig.run(UpdateRunningMoments{rig.put(layer.coefficients), mean, variance, kColumns, 5, 0.1F});
  rig.expect(mean, tabulate(kColumns, [&](Index c) { return 2.7 + 0.1 * layer.at(0, c); }));
  rig.expect(variance, tabulate(kColumns, [&](Index c) { return 1.8 + 0.1 * layer.at(1, c) / 4; }));
}

template <>
void conform<Normalize>(Rig& rig) {
  const Layer layer;
  float* y = rig.result(kCells);
  rig.run(Normalize{rig.put(layer.x), rig.put(layer.coefficients), y, kRows, kColumns});
  rig.expect(y, tabulate(kCells, [&](Index i) {
               return (layer.x[i] - layer.at(0, i)) * layer.at(2, i) + layer.at(3, i);
             }));
}

template <>
void conform<NormGradientSums>(Rig& rig) {
  const Layer layer;
  float* weight = rig.result(3 * kColumns);
  float* bias = rig.result(3 * kColumns);
  rig.run(NormGradientSums{rig.put(layer.x), rig.put(layer.dy), rig.put(layer.coefficients), weight,
                           bias, kRows, 64, kColumns});
  Doubles weighted(3 * kColumns);
  Doubles plain(3 * kColumns);
  for (Index i = 0; i < kCells; ++i) {
    const Index part = i / (64 * kColumns) * kColumns + i % kColumns;
    weighted[part] += layer.dy[i] * layer.x_hat(i);
    plain[part] += layer.dy[i];
  }
  rig.expect(weight, weighted);
  rig.expect(bias, plain);
}

template <>
void conform<NormGradient>(Rig& rig) {
  const Layer layer;
  float* dx = rig.result(kCells);
  rig.run(NormGradient{rig.put(layer.x), rig.put(layer.dy), rig.put(layer.coefficients),
                       rig.put(Floats(kColumns, 3)), rig.put(Floats(kColumns, -2)), dx, kRows,
                       kColumns, 0.25F});
  rig.expect(dx, tabulate(kCells, [&](Index i) {
               return layer.at(2, i) * (layer.dy[i] + 0.5 - 0.75 * layer.x_hat(i));
             }));
}

}  // namespace overspill::test
