#include "prepare/point_sampling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace overspill::io {
namespace {

Point minus(const Point& a, const Point& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }

SampledPoints sample_surface(const Geometry& mesh, std::size_t count, Random& random) {
  std::vector<double> ends;  // Of each triangle's share of twice the area.
  ends.reserve(mesh.triangles.size());
  double total = 0;
  for (const auto& corners : mesh.triangles) {
    const Point u = minus(mesh.points[corners[1]], mesh.points[corners[0]]);
    const Point v = minus(mesh.points[corners[2]], mesh.points[corners[0]]);
    const Point normal{u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2],
                       u[0] * v[1] - u[1] * v[0]};
    const auto square = [](const Point& p) { return p[0] * p[0] + p[1] * p[1] + p[2] * p[2]; };
    // Rounding leaves collinear corners a sliver.
    if (std::isfinite(square(normal)) && square(normal) > 1e-24 * square(u) * square(v))
      total += std::sqrt(square(normal));
    ends.push_back(total);
  }
  if (!(total > 0) || !std::isfinite(total)) throw std::invalid_argument("its faces have no area");
  // All binary searches advance together, without a branch to mispredict.
  std::vector<double> places(count);
  const double last = std::nextafter(total, 0);
  for (double& place : places) place = std::min(random.fraction() * total, last);
  std::vector<std::uint32_t> found(count);
  for (auto left = static_cast<std::uint32_t>(ends.size()); left > 1; left -= left / 2) {
    for (std::size_t i = 0; i < count; ++i)
      found[i] += left / 2 * static_cast<std::uint32_t>(ends[found[i] + left / 2 - 1] <= places[i]);
  }
  SampledPoints sampled{std::vector<Point>(count), std::vector<std::uint32_t>(count)};
  for (std::size_t i = 0; i < count; ++i) {
    const auto& corners = mesh.triangles[found[i]];
    // Two cuts split 1 into three weights.
    const std::array cuts{random.fraction(), random.fraction()};
    const double low = std::min(cuts[0], cuts[1]);
    const double middle = std::abs(cuts[0] - cuts[1]);
    const double high = 1 - low - middle;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      sampled.points[i][axis] = low * mesh.points[corners[0]][axis] +
                                middle * mesh.points[corners[1]][axis] +
                                high * mesh.points[corners[2]][axis];
    }
    const auto not_first = static_cast<std::size_t>(low < std::max(middle, high));
    sampled.sources[i] = corners[not_first << static_cast<unsigned>(middle < high)];
  }
  return sampled;
}

void keep_farthest(const Geometry& cloud, std::vector<std::uint32_t>& candidates,
                   std::size_t count) {
  std::array<std::vector<float>, 3> axes;
  for (const std::uint32_t index : candidates) {
    const Point offset = minus(cloud.points[index], cloud.points[candidates[0]]);
    for (std::size_t axis = 0; axis < 3; ++axis)
      axes[axis].push_back(static_cast<float>(offset[axis]));
  }
  std::vector<float> nearest(candidates.size(), std::numeric_limits<float>::infinity());
  std::vector<std::uint32_t> chosen;
  for (std::size_t last = 0; chosen.size() < count;
       last = std::max_element(nearest.begin(), nearest.end()) - nearest.begin()) {
    chosen.push_back(candidates[last]);
    const std::array from{axes[0][last], axes[1][last], axes[2][last]};
    for (std::size_t i = 0; i < nearest.size(); ++i) {
      const std::array d{axes[0][i] - from[0], axes[1][i] - from[1], axes[2][i] - from[2]};
      nearest[i] = std::min(nearest[i], d[0] * d[0] + d[1] * d[1] + d[2] * d[2]);
    }
    nearest[last] = -1;
  }
  candidates = std::move(chosen);
}

}  // namespace

std::optional<std::pair<Point, Point>> bounds_of(const std::vector<Point>& points) {
  Point least{HUGE_VAL, HUGE_VAL, HUGE_VAL};
  Point greatest{-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};
  for (const Point& point : points) {
    if (!is_finite(point)) continue;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      least[axis] = std::min(least[axis], point[axis]);
      greatest[axis] = std::max(greatest[axis], point[axis]);
    }
  }
  return is_finite(least) ? std::optional(std::pair(least, greatest)) : std::nullopt;
}

void draw(std::vector<std::uint32_t>& candidates, std::size_t count, Random& random) {
  const std::size_t distinct = candidates.size();
  if (distinct == 0) throw std::invalid_argument("it has no finite point");
  for (std::size_t i = 0; i < std::min(count, distinct); ++i)
    std::swap(candidates[i], candidates[i + random.below(distinct - i)]);
  candidates.resize(count);
  for (std::size_t i = distinct; i < count; ++i) candidates[i] = candidates[random.below(distinct)];
}

SampledPoints sample_points(const Geometry& geometry, std::size_t count, bool farthest,
                            Random& random) {
  constexpr std::size_t kPoolFactor = 32;  // A random pool bounds the search for farthest points.
  if (!geometry.triangles.empty()) return sample_surface(geometry, count, random);
  SampledPoints sampled;
  std::vector<std::uint32_t>& chosen = sampled.sources;
  for (std::uint32_t i = 0; i < geometry.points.size(); ++i) {
    if (is_finite(geometry.points[i])) chosen.push_back(i);
  }
  if (farthest && !chosen.empty()) {
    draw(chosen, std::min(chosen.size(), kPoolFactor * count), random);
    keep_farthest(geometry, chosen, std::min(chosen.size(), count));
    for (const std::size_t distinct = chosen.size(); chosen.size() < count;)
      chosen.push_back(chosen[random.below(distinct)]);
  } else {
    draw(chosen, count, random);
  }
  for (const std::uint32_t index : chosen) sampled.points.push_back(geometry.points[index]);
  return sampled;
}

}  // namespace overspill::io
