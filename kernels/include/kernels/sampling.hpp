// Choosing among the points of a cloud. No distance matrix is ever stored.
#pragma once

#include "kernels/row_norms.hpp"

namespace overspill::kernels {

/// Adding zero keeps each square from being fused with the sum, so this rounds as PyTorch does.
OVERSPILL_SHARED float squared_length(float x, float y, float z) {
  return (x * x + 0.0F) + (y * y + 0.0F) + (z * z + 0.0F);
}

/// Each pick is the point that is farthest from those before it. Ties go to the lower index.
struct FarthestPoints {
  const float* coordinates;  ///< [clouds, channels, points]
  const Index* starts;       ///< Each cloud's first pick. Null or out of range means point 0.
  std::int32_t* picks;       ///< [clouds, count]
  float* distances;          ///< Scratch of [clouds, points].
  Index clouds;
  Index points;
  Index count;
  Index channels = 3;

  /// So that a float holds each index.
  static constexpr Index kMostPoints = Index{1} << 24U;
  /// The rounds follow each other, so on a card each gets as many threads as can be used.
  static constexpr Index kColumnsEach = 2;

  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {clouds, points}; }
  template <Format kFormat, class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index cloud) const {
    const float* x = coordinates + cloud * channels * points;
    float* nearest = distances + cloud * points;
    Index pick =
        starts != nullptr && starts[cloud] > 0 && starts[cloud] < points ? starts[cloud] : 0;
    team.each([=](Index p) { nearest[p] = INFINITY; });
    for (Index round = 0;; ++round) {
      if (team.leads()) picks[cloud * count + round] = static_cast<std::int32_t>(pick);
      if (round + 1 == count) return;
      const auto offer = [=](Index p, float distance) {
        nearest[p] = distance < nearest[p] ? distance : nearest[p];
      };
      if (channels == 3) {
        const float* y = x + points;
        const float* z = y + points;
        team.each([=, cx = x[pick], cy = y[pick], cz = z[pick]](Index p) {
          offer(p, squared_length(x[p] - cx, y[p] - cy, z[p] - cz));
        });
      } else {
        team.each([=, step = points, end = x + channels * points](Index p) {
          float distance = 0;
          for (const float* own = x; own < end; own += step)
            distance += (own[p] - own[pick]) * (own[p] - own[pick]);
          offer(p, distance);
        });
      }
      const float farthest = team.max([=](Index p) { return nearest[p]; });
      pick = static_cast<Index>(-team.max([=](Index p) {
        return nearest[p] == farthest ? -static_cast<float>(static_cast<std::int32_t>(p))
                                      : -INFINITY;
      }));
    }
  }
};

/// For each centre, the first `count` points whose squared distance is at most `limit`. A ball with
/// fewer repeats its first, and an empty one takes the nearest point.
struct BallQuery {
  const float* x;        ///< [clouds, points, 3]
  const float* centres;  ///< [clouds, balls, 3]
  std::int32_t* members;
  Index clouds;
  Index points;
  Index balls;
  Index count;
  float limit;
  bool marks_missing;  ///< In place of that rule, each missing member is `points`.

  static constexpr bool kOneLane = true;

  [[nodiscard]] Grid grid() const { return {clouds * balls, 1, points}; }
  template <class L>
  OVERSPILL_SHARED void at(Index ball, Index /*column*/) const {
    const float* point = x + quotient(ball, balls) * points * 3;
    const float cx = centres[3 * ball];
    const float cy = centres[3 * ball + 1];
    const float cz = centres[3 * ball + 2];
    std::int32_t* own = members + ball * count;
    Index found = 0;
    std::int32_t nearest = 0;
    float least = INFINITY;
    for (std::int32_t p = 0; p < points && found < count; ++p, point += 3) {
      const float distance = squared_length(point[0] - cx, point[1] - cy, point[2] - cz);
      if (distance <= limit) own[found++] = p;
      nearest = distance < least ? p : nearest;
      least = distance < least ? distance : least;
    }
    const auto filler = marks_missing ? static_cast<std::int32_t>(points)
                        : found > 0   ? own[0]
                                      : nearest;
    while (found < count) own[found++] = filler;
  }
};

}  // namespace overspill::kernels
