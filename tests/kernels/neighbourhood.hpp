#pragma once

#include "kernels/rig.hpp"

namespace overspill::test {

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

}  // namespace overspill::test
