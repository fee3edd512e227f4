// A graph of neighbours, and its plain edge features. Neighbours are [clouds, points, k], each an
// index within its own cloud.
#pragma once

#include "kernels/window.hpp"

namespace overspill::kernels {

inline constexpr Index kMostNeighbours = 128;

/// Each query's k nearest points, nearest first; ties go to the lower index.
/// Distances are sums of squared differences, since the expanded square loses close neighbours to
/// rounding. They are never stored. Indices are valid even if coordinates are NaN.
struct NearestNeighbours {
  const float* x;  ///< The first compared channel of the first point.
  Index stride;    ///< Between points.
  std::int32_t* neighbours;
  Index clouds;
  Index points;
  Index channels;
  Index k;
  Workspace workspace;
  const float* queries = x;    ///< They lie as the points do.
  Index query_count = points;  ///< In each cloud.

  /// The CPU interleaves the channels of at most this many points.
  static constexpr Index kBlock = 32;
  static Index workspace_bytes(Index clouds, Index points, Index channels) {
    return clouds * ceil_div(points, kBlock) * kBlock * channels * kFloatBytes;
  }
};

/// Lists the edges that end at each point, in rising order, so that a gradient can gather them.
/// Within a cloud, point p's are `edges[starts[p]]` up to `edges[starts[p + 1]]`.
struct ReverseNeighbours {
  const std::int32_t* neighbours;
  std::int32_t* starts;  ///< [clouds, points + 1]
  std::int32_t* edges;   ///< [clouds, cloud_edges]
  Index clouds;
  Index points;
  Index cloud_edges;
  Workspace workspace;

  static Index workspace_bytes(Index clouds, Index points, Index cloud_edges) {
    return clouds * (points + cloud_edges) * Index{sizeof(std::int32_t)};
  }
};

/// [x_j - x_i, x_i] for each edge from a point i to its neighbour j.
struct EdgeFeatures {
  Reals x;
  const std::int32_t* neighbours;
  MutableReals features;
  Index clouds;
  Index points;
  Index k;
  Index channels;
  bool centre_first = false;         ///< The two halves change places.
  Range sources{0, clouds* points};  ///< The points whose edges these are.

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, features); }
  [[nodiscard]] Grid grid() const { return {sources.size() * k, channels, 2}; }
  template <class L>
  OVERSPILL_SHARED void at(Index edge, Index channel) const {
    const Index point = sources.begin + quotient(edge, k);
    const Index neighbour = quotient(point, points) * points + neighbours[edge];
    const auto centre = L::load(x + point * channels + channel);
    const MutableReals out = features + edge * 2 * channels + channel;
    L::store(out + (centre_first ? channels : 0),
             L::load(x + neighbour * channels + channel) - centre);
    L::store(out + (centre_first ? 0 : channels), centre);
  }
};

struct EdgeFeaturesGradient {
  Reals d_features;
  const std::int32_t* starts;
  const std::int32_t* edges;
  MutableReals dx;
  Index clouds;
  Index points;
  Index k;
  Index channels;
  bool centre_first = false;  ///< The two halves change places.
  /// The points whose edges `d_features` holds. A slab adds to what earlier ones wrote.
  Range sources{0, clouds* points};

  [[nodiscard]] bool is_narrow() const { return any_narrow(d_features, dx); }
  [[nodiscard]] Grid grid() const { return {clouds * points, channels, 3 * k}; }
  template <class L>
  OVERSPILL_SHARED void at(Index point, Index channel) const {
    const Index offset = centre_first ? channels : 0;  // Of the difference.
    const Range edges_here{sources.begin * k, sources.end * k};
    const auto row_of = [&](Index edge) {
      return d_features + (edge - edges_here.begin) * 2 * channels + channel;
    };
    typename L::Float sum{};
    if (sources.begin > 0) sum = L::load(dx + point * channels + channel);
    for (Index edge = point * k; sources.holds(point) && edge < (point + 1) * k; ++edge)
      sum += L::load(row_of(edge) + (channels - offset)) - L::load(row_of(edge) + offset);
    const Index cloud = quotient(point, points);
    const Index first_edge = cloud * points * k;
    for (Index i = starts[point + cloud]; i < starts[point + cloud + 1]; ++i) {
      const Index edge = first_edge + edges[first_edge + i];
      if (edges_here.holds(edge)) sum += L::load(row_of(edge) + offset);
    }
    L::store(dx + point * channels + channel, sum);
  }
};

}  // namespace overspill::kernels
