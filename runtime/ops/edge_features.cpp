// From points and their neighbours, [x_j - x_i, x_i] for each edge, or the reverse if
// `centre_first`.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using std::int32_t;

Types infer_edge_features(const NodeView& n) {
  const kernels::EdgeShape s = edge_shape(n);
  n.expect(0, kSampleFloats, {s.clouds, s.points, s.channels});
  n.expect(1, kSampleFloats | kInt32 | kInt64, {s.clouds, s.points, s.k});
  return {{{s.clouds, s.points, s.k, 2 * s.channels}}};
}

/// Neighbours that are not known to be among the points are made so.
ValueId decompose_edge_features(const NodeView& n, Builder& b) {
  const Type& neighbours = n.type(1);
  if (neighbours.element == Element::i32 && neighbours.indices &&
      neighbours.indices->count <= n.size("points"))
    return kAbsent;
  return b.add(n.node.op, {n.in(0), add_indices(b, n.in(1), 0, n.size("points"), 0)},
               n.node.attributes, {n.result()});
}

void run_edge_features(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::EdgeFeatures{k.from(0), k.x<int32_t>(1), k.to(), s.clouds, s.points, s.k, s.channels,
                          k.flag("centre_first"), edge_sources(k, k.samples)});
}

void edge_features_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  const Values incoming = add_reverse_index(n, back, n.in(1));
  back.emit(n.in(0), "edge_features_gradient", {dy, incoming[0], incoming[1]}, n.node.attributes);
}

void run_edge_features_gradient(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::EdgeFeaturesGradient{k.from(0), k.x<int32_t>(1), k.x<int32_t>(2), k.to(), s.clouds,
                                  s.points, s.k, s.channels, k.flag("centre_first"),
                                  edge_sources(k, k.samples)});
}

MaybeRegion edge_features_region(const NodeView& n, const MaybeWish& wish) {
  return n.node.op == "edge_features" ? by_sources(n, wish, {1, 2}) : by_sources(n, wish, {0});
}

Index reverse_workspace(const NodeView& n, Index samples) {
  const kernels::EdgeShape s = edge_shape(n, samples);
  return kernels::ReverseNeighbours::workspace_bytes(s.clouds, s.points, s.points * s.k);
}

void run_reverse_neighbours(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::ReverseNeighbours{k.x<int32_t>(0), k.y<int32_t>(0), k.y<int32_t>(1), s.clouds,
                               s.points, s.points * s.k, k.workspace});
}

}  // namespace

kernels::EdgeShape edge_shape(const NodeView& n, Index samples) {
  return {samples * n.size("clouds"), n.size("points"), n.size("k"), n.size("channels")};
}

Range edge_sources(const NodeView& n, Index samples) {
  if (!n.node.attributes.contains("sources"))
    return {0, samples * n.size("clouds") * n.size("points")};
  return {n.sizes("sources", 0)[0], n.sizes("sources", 0)[1]};
}

MaybeRegion by_sources(const NodeView& n, const MaybeWish& wish,
                       std::initializer_list<std::size_t> places) {
  if (n.size("clouds") > 1) return std::nullopt;
  std::vector<Shape> marks(places_of(n.node).size());
  for (const std::size_t place : places) marks.at(place) = {1};
  const Nest nest({n.size("points")}, marks, wish.value_or(Wish{*places.begin()}));
  if (nest.blocks() > 1) return std::nullopt;
  return nest.with([](Attributes& slab, const Shape& /*sizes*/, Range rows) {
    slab["sources"] = Shape{rows.begin, rows.end};
  });
}

Values add_reverse_index(const NodeView& n, Builder& b, ValueId neighbours) {
  const kernels::EdgeShape s = edge_shape(n);
  return b.add_all("reverse_neighbours", {neighbours}, n.node.attributes,
                   {Type::of_indices({s.clouds, s.points + 1}, {s.points + 1, s.k, true}),
                    Type::of_indices({s.clouds, s.points * s.k}, {s.points * s.k})});
}

Operators edge_features_ops() {
  return {{"edge_features", infer_edge_features, decompose_edge_features, edge_features_gradient,
           run_edge_features, any_format, edge_features_region},
          {"edge_features_gradient", run_edge_features_gradient, any_format, edge_features_region},
          {"reverse_neighbours", run_reverse_neighbours, reverse_workspace}};
}

}  // namespace overspill::ops
