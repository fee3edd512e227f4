// Maxima and BatchNorm in plain loops, for the cases of the kernels that fuse them.
#pragma once

#include "kernels/rig.hpp"

namespace overspill::test {

/// Of both signs, and one that is zero.
inline Floats mixed_scales(Index columns) {
  Floats scales = random_floats(columns, 9);
  scales[1] = 0;
  return scales;
}

inline kernels::Winners room_for_winners(Rig& rig, Index count, Index group) {
  if (group > 256) return {rig.result<std::int32_t>(count), true};
  return {rig.result<std::uint8_t>(count), false};
}

/// The first row of each group whose value times its column's scale is greatest.
struct Extremes {
  Index group;
  Index columns;
  Doubles values;
  std::vector<std::int32_t> places;

  Extremes(const Doubles& x, Index rows, const Floats& scales)
      : group(rows), columns(std::ssize(scales)), places(x.size() / rows) {
    for (Index i = 0; i < std::ssize(places); ++i) {
      const double scale = scales[i % columns];
      for (std::int32_t r = 0; r < group; ++r) {
        if (x[source(i, r)] * scale > x[source(i, places[i])] * scale) places[i] = r;
      }
      values.push_back(x[source(i, places[i])]);
    }
  }

  [[nodiscard]] Index source(Index i, Index row) const {
    return (i / columns * group + row) * columns + i % columns;
  }

  void check(Rig& rig, const float* y, const kernels::Winners& winners) const {
    rig.expect(y, values);
    CHECK((winners.wide
               ? relative_error(rig.get(static_cast<std::int32_t*>(winners.data)), places)
               : relative_error(rig.get(static_cast<std::uint8_t*>(winners.data)), places)) == 0);
  }

  [[nodiscard]] kernels::Winners put_winners(Rig& rig) const {
    if (group > 256) return {rig.put(places), true};
    return {rig.put(std::vector<std::uint8_t>(places.begin(), places.end())), false};
  }

  [[nodiscard]] Doubles scatter(const Floats& dy) const {
    Doubles dx(places.size() * group);
    for (Index i = 0; i < std::ssize(places); ++i) dx[source(i, places[i])] = dy[i];
    return dx;
  }
};

/// The means and then the M2s of each `group` rows.
inline Doubles moments_of(const Doubles& x, Index group, Index columns) {
  const Index rows = std::ssize(x) / columns;
  Doubles moments(kernels::ceil_div(rows, group) * 2 * columns);
  const auto mean = [&](Index i) -> double& {
    return moments[i / (group * columns) * 2 * columns + i % columns];
  };
  for (Index i = 0; i < std::ssize(x); ++i) {
    mean(i) += x[i] / static_cast<double>(std::min(group, rows - i / (group * columns) * group));
  }
  for (Index i = 0; i < std::ssize(x); ++i) (&mean(i))[columns] += std::pow(x[i] - mean(i), 2);
  return moments;
}

/// A norm whose scales have both signs. `i` is the place of an element in its matrix.
struct NormCase {
  Index columns;
  unsigned seed = 3;
  Floats coefficients = random_floats(4 * columns, seed);
  Floats sums = random_floats(2 * columns, seed + 1);

  [[nodiscard]] double at(Index row, Index i) const {
    return coefficients[row * columns + i % columns];
  }
  [[nodiscard]] double x_hat(double x, Index i) const { return (x - at(0, i)) * at(1, i); }
  [[nodiscard]] double apply(double x, Index i) const {
    return (x - at(0, i)) * at(2, i) + at(3, i);
  }

  /// Back through a leaky ReLU after the norm.
  [[nodiscard]] Doubles gated(const Doubles& x, const Floats& dy) const {
    return tabulate(std::ssize(x), [&](Index i) { return dy[i] * (apply(x[i], i) > 0 ? 1 : 0.2); });
  }

  [[nodiscard]] Doubles gradient_sums(const Doubles& x, const Doubles& dy, Index group) const {
    Doubles parts(kernels::ceil_div(std::ssize(x), group * columns) * 2 * columns);
    for (Index i = 0; i < std::ssize(x); ++i) {
      const Index part = i / (group * columns) * 2 * columns + i % columns;
      parts[part] += dy[i] * x_hat(x[i], i);
      parts[part + columns] += dy[i];
    }
    return parts;
  }

  [[nodiscard]] kernels::NormTotals totals(Rig& rig) const {
    return {rig.put(coefficients), rig.put(sums), 0.25F};
  }

  [[nodiscard]] Doubles gradient(const Doubles& x, const Doubles& dy) const {
    return tabulate(std::ssize(x), [&](Index i) {
      return at(2, i) *
             (dy[i] - 0.25 * (sums[columns + i % columns] + x_hat(x[i], i) * sums[i % columns]));
    });
  }
};

inline Doubles widened(const Floats& values) { return {values.begin(), values.end()}; }

}  // namespace overspill::test
