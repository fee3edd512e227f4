// Sampling, balls and sorting. Small whole numbers make distances exact, and often tied.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/neighbourhood.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

Floats whole_numbers(Index count, unsigned seed) {
  Floats values = random_floats(count, seed);
  for (float& value : values) value = std::round(3 * value);
  return values;
}

template <class Key>
void check_sort(Rig& rig, const std::vector<Key>& keys, Index columns, Index k, bool descending) {
  const Index rows = std::ssize(keys) / columns;
  Ints expected;
  for (Index row = 0; row < rows; ++row) {
    const auto rank = [&](int i) {
      const Key key = keys[row * columns + i];
      return std::isnan(key) ? std::pair(1, Key{}) : std::pair(0, key);
    };
    Ints order(columns);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return descending ? rank(b) < rank(a) : rank(a) < rank(b);
    });
    expected.insert(expected.end(), order.begin(), order.begin() + k);
  }
  auto* places = rig.result<std::int32_t>(rows * k);
  const Numbers x{rig.put(keys), std::is_same_v<Key, float> ? Number::float32 : Number::int64};
  rig.run(Sort{x, places, rows, columns, k, descending,
               rig.workspace(Sort::workspace_bytes(rows * columns))});
  CHECK(rig.get(places) == expected);
}

}  // namespace

template <>
void conform<FarthestPoints>(Rig& rig) {
  const Index points = rig.columns % 2 == 0 ? 150 : rig.columns;  // A block, and part of a warp.
  const Index channels = rig.columns % 2 == 0 ? 3 : 2;
  constexpr Index kCount = 12;
  const Floats x = whole_numbers(9 * points, 1);
  const std::vector<Index> starts{5, 0, points};
  Ints expected;
  for (Index cloud = 0; cloud < 3; ++cloud) {
    Doubles nearest(points, INFINITY);
    for (Index pick = starts[cloud] % points, round = 0; round < kCount; ++round) {
      expected.push_back(static_cast<std::int32_t>(pick));
      for (Index p = 0; p < points; ++p) {
        double sum = 0;
        for (Index c = channels * cloud; c < channels * (cloud + 1); ++c)
          sum += std::pow(x[c * points + p] - x[c * points + pick], 2);
        nearest[p] = std::min(nearest[p], sum);
      }
      pick = std::ranges::max_element(nearest) - nearest.begin();
    }
  }
  auto* picks = rig.result<std::int32_t>(3 * kCount);
  rig.run(FarthestPoints{rig.put(x), rig.put(starts), picks, rig.result(3 * points), 3, points,
                         kCount, channels});
  CHECK(rig.get(picks) == expected);
  rig.run(FarthestPoints{rig.put(Floats(9 * points, NAN)), nullptr, picks, rig.result(3 * points),
                         3, points, kCount});
  CHECK(rig.get(picks) == Ints(3 * kCount, 0));
}

template <>
void conform<BallQuery>(Rig& rig) {
  // Points on a line, and the same backwards. Balls are full, short and empty.
  const float* x =
      rig.put(Floats{0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 0, 0, 0, 3, 0, 0, 2, 0, 0, 1, 0, 0, 0});
  const float* centres = rig.put(Floats{2, 0, 0, 4, 0, 0, 9, 0, 0, 0, 0, 2, 0, 0, 0, 0, 5, 1});
  auto* members = rig.result<std::int32_t>(12);
  rig.run(BallQuery{x, centres, members, 2, 4, 3, 2, 1, false});
  CHECK(rig.get(members) == Ints{1, 2, 3, 3, 3, 3, 0, 1, 2, 3, 2, 2});
  rig.run(BallQuery{x, centres, members, 2, 4, 3, 2, 1, true});
  CHECK(rig.get(members) == Ints{1, 2, 3, 4, 4, 4, 0, 1, 2, 3, 4, 4});
}

template <>
void conform<Sort>(Rig& rig) {
  Floats keys = whole_numbers(5 * rig.columns, 1);
  std::ranges::copy(Floats{NAN, -0.0F, INFINITY, 0, -NAN, -INFINITY}, keys.begin() + 3);
  for (const bool descending : {false, true}) {
    for (const Index k : {Index{1}, Index{5}, rig.columns})
      check_sort(rig, keys, rig.columns, k, descending);
    check_sort(rig, keys, 1, 1, descending);
    check_sort<Index>(rig, {INT64_MAX, -1, INT64_MIN, INT64_MAX - 1, -1, 0}, 6, 6, descending);
  }
}

}  // namespace overspill::test
