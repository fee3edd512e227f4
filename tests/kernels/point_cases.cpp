#include <numeric>

#include "kernels/rig.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

using Ints = std::vector<std::int32_t>;

/// Two clouds in which point 0 is everyone's neighbour and the last point is no one's.
struct Neighbourhood {
  static constexpr Index kPoints = 301;
  static constexpr Index kK = 3;
  static constexpr Index kEdges = kPoints * kK;

  Ints neighbours;
  Ints starts;
  Ints edges;

  Neighbourhood() {
    std::mt19937 engine(1);
    for (Index e = 0; e < 2 * kEdges; ++e) {
      neighbours.push_back(e % kK == 0 ? 0 : static_cast<std::int32_t>(engine() % (kPoints - 1)));
    }
    for (Index cloud = 0; cloud < 2; ++cloud) {
      for (Index point = 0; point <= kPoints; ++point) {
        starts.push_back(static_cast<std::int32_t>(std::ssize(edges) - cloud * kEdges));
        for (std::int32_t e = 0; e < kEdges; ++e) {
          if (neighbours[cloud * kEdges + e] == point) edges.push_back(e);
        }
      }
    }
  }

  [[nodiscard]] Index target(Index edge) const {
    return edge / kEdges * kPoints + neighbours[edge];
  }
};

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
}

}  // namespace

template <>
void conform<NearestNeighbours>(Rig& rig) {
  check_nearest(rig, kRows, 3, 20);
  check_nearest(rig, 45, 70, 7);
  check_nearest(rig, 5, 1, 5);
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
  rig.run(
      ReverseNeighbours{rig.put(graph.neighbours), starts, edges, 2, N::kPoints, N::kK,
                        rig.workspace(ReverseNeighbours::workspace_bytes(2, N::kPoints, N::kK))});
  CHECK(rig.get(starts) == graph.starts);
  CHECK(rig.get(edges) == graph.edges);
}

template <>
void conform<EdgeFeatures>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Floats x = random_floats(2 * N::kPoints * kColumns, 1);
  float* features = rig.result(4 * N::kEdges * kColumns);
  rig.run(EdgeFeatures{rig.put(x), rig.put(graph.neighbours), features, 2, N::kPoints, N::kK,
                       kColumns});
  rig.expect(features, tabulate(4 * N::kEdges * kColumns, [&](Index i) {
               const Index edge = i / (2 * kColumns);
               const double centre = x[edge / N::kK * kColumns + i % kColumns];
               return i / kColumns % 2 == 1
                          ? centre
                          : x[graph.target(edge) * kColumns + i % kColumns] - centre;
             }));
}

template <>
void conform<EdgeFeaturesGradient>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Floats dy = random_floats(4 * N::kEdges * kColumns, 1);
  Doubles expected(2 * N::kPoints * kColumns);
  for (Index i = 0; i < 2 * N::kEdges * kColumns; ++i) {
    const Index edge = i / kColumns;
    const Index at = 2 * edge * kColumns + i % kColumns;
    expected[graph.target(edge) * kColumns + i % kColumns] += dy[at];
    expected[edge / N::kK * kColumns + i % kColumns] += dy[at + kColumns] - dy[at];
  }
  float* dx = rig.result(2 * N::kPoints * kColumns);
  rig.run(EdgeFeaturesGradient{rig.put(dy), rig.put(graph.starts), rig.put(graph.edges), dx, 2,
                               N::kPoints, N::kK, kColumns});
  rig.expect(dx, expected);
}

}  // namespace overspill::test
