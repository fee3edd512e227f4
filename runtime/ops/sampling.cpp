// Farthest-point sampling and the ball query, on `clouds` of `points`.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_farthest_points(const NodeView& n) {
  const Index clouds = n.size("clouds");
  n.expect(0, kSampleFloats, {clouds, n.size("channels"), n.size("points")});
  if (n.has(1)) n.expect(1, kPerSample | kInt64, {clouds});
  n.require(n.size("points") <= kernels::FarthestPoints::kMostPoints, "has over 2^24 points");
  return {Type::of_indices({clouds, n.size("count")}, {n.size("points")})};
}

Index distances_workspace(const NodeView& n, Index samples) {
  return samples * n.type(0).bytes() / n.size("channels");
}

void run_farthest_points(const Launch& k) {
  k(kernels::FarthestPoints{k.x(0), k.x<Index>(1), k.y<std::int32_t>(), k.scratch(),
                            k.samples * k.size("clouds"), k.size("points"), k.size("count"),
                            k.size("channels")});
}

Types infer_ball_query(const NodeView& n) {
  const Index clouds = n.size("clouds");
  n.expect(0, kSampleFloats, {clouds, n.size("points"), 3});
  n.expect(1, kSampleFloats, {clouds, n.size("balls"), 3});
  n.require(n.real("limit") >= 0, "needs no negative limit");
  return {Type::of_indices({clouds, n.size("balls"), n.size("count")},
                           {n.size("points") + (n.flag("marks_missing") ? 1 : 0)})};
}

void run_ball_query(const Launch& k) {
  k(kernels::BallQuery{k.x(0), k.x(1), k.y<std::int32_t>(), k.samples * k.size("clouds"),
                       k.size("points"), k.size("balls"), k.size("count"), k.real("limit"),
                       k.flag("marks_missing")});
}

/// Each pick or ball reads its whole cloud.
Cost search_cost(const NodeView& n) {
  return {0, n.type(0).bytes() * n.size(n.node.op == "ball_query" ? "balls" : "count")};
}

}  // namespace

Operators sampling_ops() {
  return {{"farthest_points", infer_farthest_points, run_farthest_points, distances_workspace,
           search_cost},
          {"ball_query", infer_ball_query, run_ball_query, search_cost}};
}

}  // namespace overspill::ops
