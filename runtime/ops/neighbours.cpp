// Each point's k nearest points, by `compared` of its channels from `first_channel` on. With a
// second input, the nearest points of each of its `queries`.
#include <algorithm>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Index query_count(const NodeView& n) { return n.size(n.has(1) ? "queries" : "points"); }

Types infer_neighbours(const NodeView& n) {
  const kernels::EdgeShape s = edge_shape(n);
  n.expect(0, kSampleFloats, {s.clouds, s.points, s.channels});
  if (n.has(1)) n.expect(1, kSampleFloats, {s.clouds, query_count(n), s.channels});
  n.require(s.k <= std::min(s.points, kernels::kMostNeighbours),
            "needs a k of at most 128, and at most the points");
  n.require(n.size("first_channel", 0) + n.size("compared") <= s.channels,
            "does not have the channels that it is to compare");
  return {Type::of_indices({s.clouds, query_count(n), s.k}, {s.points})};
}

Index neighbours_workspace(const NodeView& n, Index samples) {
  return kernels::NearestNeighbours::workspace_bytes(samples * n.size("clouds"), n.size("points"),
                                                     n.size("compared"));
}

Cost neighbours_cost(const NodeView& n) {
  return {3.0 * static_cast<double>(n.size("clouds") * n.size("points") * n.size("compared")) *
          static_cast<double>(query_count(n))};
}

void run_neighbours(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::NearestNeighbours{k.x(0) + k.size("first_channel", 0), s.channels, k.y<std::int32_t>(),
                               s.clouds, s.points, k.size("compared"), s.k, k.workspace,
                               k.x(k.has(1) ? 1 : 0) + k.size("first_channel", 0), query_count(k)});
}

/// Names the queries, so that they can be cut while the points stay whole.
bool neighbours_stages(const NodeView& n, Builder& b) {
  if (n.has(1)) return false;
  b.add_maker(n.node.op, {n.in(0), n.in(0)},
              with(n.node.attributes, {{"queries", n.size("points")}}), n.node.outputs);
  return true;
}

MaybeRegion neighbours_region(const NodeView& n, const MaybeWish& wish) {
  if (n.size("clouds") > 1) return std::nullopt;
  return Nest({query_count(n)}, {{}, {1}, {1}}, wish.value_or(Wish{1}))
      .with(
          [](Attributes& slab, const Shape& sizes, Range /*rows*/) { slab["queries"] = sizes[0]; });
}

}  // namespace

Operators neighbours_ops() {
  return {{"neighbours", infer_neighbours, run_neighbours, neighbours_workspace, neighbours_cost,
           neighbours_region, neighbours_stages}};
}

}  // namespace overspill::ops
