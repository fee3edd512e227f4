#include <numeric>

#include "kernels/neighbourhood.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

void check_nearest(Rig& rig, Index points, Index channels, Index k) {
  // Small whole offsets from a far origin: distances are exact and often tied, points repeat, and
  // the expanded square would lose them all to rounding.
  const Index stride = channels + 2;
  Floats x = random_floats(2 * points * stride, 1);
  for (float& value : x) value = 50000 + std::round(1.5F * value);
  Ints expected;
  for (Index query = 0; query < 2 * points; ++query) {
    const Doubles distances = tabulate(points, [&](Index other) {
      double sum = 0;
      for (Index c = 1; c <= channels; ++c) {
        sum +=
            std::pow(x[query * stride + c] - x[(query / points * points + other) * stride + c], 2);
      }
      return sum;
    });
    Ints order(points);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return distances[a] < distances[b]; });
    expected.insert(expected.end(), order.begin(), order.begin() + k);
  }
  auto* neighbours = rig.result<std::int32_t>(2 * points * k);
  rig.run(
      NearestNeighbours{rig.put(x) + 1, stride, neighbours, 2, points, channels, k,
                        rig.workspace(NearestNeighbours::workspace_bytes(2, points, channels))});
  CHECK(rig.get(neighbours) == expected);

  // Queries of their own: the first cloud's last three points.
  auto* some = rig.result<std::int32_t>(3 * k);
  const float* first = rig.put(x) + 1;
  rig.run(NearestNeighbours{first, stride, some, 1, points, channels, k,
                            rig.workspace(NearestNeighbours::workspace_bytes(1, points, channels)),
                            first + (points - 3) * stride, 3});
  CHECK(rig.get(some) == Ints(expected.begin() + (points - 3) * k, expected.begin() + points * k));
}

/// Two clouds, whose points have these many edges, in shuffled order.
void check_reversal(Rig& rig, const Ints& degrees) {
  Ints targets;
  for (std::int32_t point = 0; point < std::ssize(degrees); ++point)
    targets.insert(targets.end(), degrees[point], point);
  const Index points = std::ssize(degrees);
  const Index count = std::ssize(targets);
  std::mt19937 engine(1);
  Ints neighbours;
  Ints expected;
  for (int cloud = 0; cloud < 2; ++cloud) {
    std::shuffle(targets.begin(), targets.end(), engine);
    neighbours.insert(neighbours.end(), targets.begin(), targets.end());
    Ints order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return targets[a] < targets[b]; });
    expected.insert(expected.end(), order.begin(), order.end());
  }
  auto* edges = rig.result<std::int32_t>(2 * count);
  rig.run(ReverseNeighbours{rig.put(neighbours), rig.result<std::int32_t>(2 * (points + 1)), edges,
                            2, points, count,
                            rig.workspace(ReverseNeighbours::workspace_bytes(2, points, count))});
  CHECK(rig.get(edges) == expected);
}

}  // namespace

template <>
void conform<NearestNeighbours>(Rig& rig) {
  if (rig.columns % 2 == 0) return check_nearest(rig, 1100, 2, 37);  // Many chunks, a long list.
  check_nearest(rig, kRows, 3, 20);
  check_nearest(rig, 45, 70, 7);
  check_nearest(rig, 5, 1, 5);
  check_nearest(rig, 64, 32, 1);
  check_nearest(rig, 97, 33, 32);
  check_nearest(rig, 130, 2, kMostNeighbours);

  auto* neighbours = rig.result<std::int32_t>(12);
  rig.run(NearestNeighbours{rig.put(Floats(4, NAN)), 1, neighbours, 1, 4, 1, 3,
                            rig.workspace(NearestNeighbours::workspace_bytes(1, 4, 1))});
  for (const std::int32_t index : rig.get(neighbours)) CHECK((index >= 0 && index < 4));
}

template <>
void conform<ReverseNeighbours>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  auto* starts = rig.result<std::int32_t>(2 * (N::kPoints + 1));
  auto* edges = rig.result<std::int32_t>(2 * N::kEdges);
  rig.run(ReverseNeighbours{
      rig.put(graph.neighbours), starts, edges, 2, N::kPoints, N::kEdges,
      rig.workspace(ReverseNeighbours::workspace_bytes(2, N::kPoints, N::kEdges))});
  CHECK(rig.get(starts) == graph.starts);
  CHECK(rig.get(edges) == graph.edges);

  // Lists on both sides of a block's length, which start at a block's first, last and other places.
  check_reversal(rig, rig.columns % 2 == 0 ? Ints{256, 257, 0, 254, 700, 3, 512} : Ints{1025});
}

template <>
void conform<EdgeFeatures>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Floats x = random_floats(2 * N::kPoints * rig.columns, 1);
  const bool centre_first = rig.columns % 2 == 0;
  float* features = rig.result(4 * N::kEdges * rig.columns);
  rig.run(EdgeFeatures{rig.put(x), rig.put(graph.neighbours), features, 2, N::kPoints, N::kK,
                       rig.columns, centre_first});
  rig.expect(features, tabulate(4 * N::kEdges * rig.columns, [&](Index i) {
               const Index edge = i / (2 * rig.columns);
               const double centre = x[edge / N::kK * rig.columns + i % rig.columns];
               return (i / rig.columns % 2 == 0) == centre_first
                          ? centre
                          : x[graph.target(edge) * rig.columns + i % rig.columns] - centre;
             }));
}

template <>
void conform<EdgeFeaturesGradient>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Floats dy = random_floats(4 * N::kEdges * rig.columns, 1);
  const bool centre_first = rig.columns % 2 == 0;
  Doubles expected(2 * N::kPoints * rig.columns);
  for (Index i = 0; i < 2 * N::kEdges * rig.columns; ++i) {
    const Index edge = i / rig.columns;
    const Index at = (2 * edge + (centre_first ? 1 : 0)) * rig.columns + i % rig.columns;
    const Index centre = centre_first ? at - rig.columns : at + rig.columns;
    expected[graph.target(edge) * rig.columns + i % rig.columns] += dy[at];
    expected[edge / N::kK * rig.columns + i % rig.columns] += dy[centre] - dy[at];
  }
  float* dx = rig.result(2 * N::kPoints * rig.columns);
  rig.run(EdgeFeaturesGradient{rig.put(dy), rig.put(graph.starts), rig.put(graph.edges), dx, 2,
                               N::kPoints, N::kK, rig.columns, centre_first});
  rig.expect(dx, expected);
}

}  // namespace overspill::test
