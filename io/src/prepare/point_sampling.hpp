// Choosing points. Where there are none, that throws std::invalid_argument with the cause alone.
#pragma once

#include <cmath>

#include "geometry/geometry.hpp"
#include "io/sampling.hpp"

namespace overspill::io {

using Point = std::array<double, 3>;

struct SampledPoints {
  std::vector<Point> points;
  std::vector<std::uint32_t> sources;  ///< The stored point that each is, or lies nearest to.
};

inline bool is_finite(const Point& point) {
  return std::isfinite(point[0]) && std::isfinite(point[1]) && std::isfinite(point[2]);
}

/// The least and the greatest corner of the finite points, if there are any.
std::optional<std::pair<Point, Point>> bounds_of(const std::vector<Point>& points);

/// Leaves `count` of the candidates, in random order. If there are fewer, all come first and then
/// repeats.
void draw(std::vector<std::uint32_t>& candidates, std::size_t count, Random& random);

/// A mesh by area; a cloud's finite points at random, or each the farthest from those before it.
SampledPoints sample_points(const Geometry& geometry, std::size_t count, bool farthest,
                            Random& random);

}  // namespace overspill::io
