// What fusion makes of a linear layer on edge features. The layer is U[j] + V[i], from two terms
// for each point, which takes k times fewer products; see kernels::EdgeRows. A norm and a maximum
// over the edges then read the terms too, so that no edge is stored.
//
// The terms and their gradients always have 32 bits, since neighbours differ by little of them.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using std::int32_t;

/// The terms are the first input.
kernels::EdgeRows edge_rows(const Launch& k, std::size_t neighbours) {
  return {k.x(0), k.x<int32_t>(neighbours), k.size("points"), edge_sources(k).begin};
}

kernels::IncomingEdges incoming_at(const Launch& k, std::size_t starts) {
  return {k.x<int32_t>(starts), k.x<int32_t>(starts + 1), kernels::Divisor(k.size("k"))};
}

Index edge_count(const NodeView& n, Index samples) {
  return edge_sources(n, samples).size() * n.size("k");
}

/// It gathers a row for each edge so many times.
template <Index kVisits>
Cost gathers(const NodeView& n) {
  return {0, kVisits * edge_count(n, 1) * n.size("channels") * kFloatBytes};
}

Index edge_sums_workspace(const NodeView& n, Index samples) {
  return norm_workspace(n, edge_count(n, samples) / n.size("k"), kernels::kLeafRows);
}

Index edge_moments_workspace(const NodeView& n, Index samples) {
  return norm_workspace(n, edge_count(n, samples), n.size("k"));
}

/// From the layer's weight to that of the two terms, or `backward`.
void run_edge_weight(const Launch& k) {
  k(kernels::EdgeWeights{k.x(0), k.y(), k.size("outputs"), k.size("inputs"), k.flag("backward"),
                         k.flag("centre_first")});
}

/// Each term takes half.
void run_edge_bias(const Launch& k) {
  if (k.flag("backward"))
    return k(kernels::SumRows{k.x(0), k.y(), 2, 2, k.size("outputs"), 0.5F, false});
  k(kernels::RepeatRows{k.x(0), k.y(), 2, 2, k.size("outputs"), 0.5F});
}

void run_backwards(const NodeView& n, Backward& back) {
  back.emit(n.in(0), n.node.op, {back.gradient(n.out())},
            with(n.node.attributes, {{"backward", true}}));
}

/// From the terms, the neighbours, and perhaps a norm's coefficients.
void run_edge_conv(const Launch& k) {
  const kernels::EdgeShape own{1, edge_sources(k, k.samples).size(), k.size("k"),
                               k.size("channels")};
  k(kernels::EdgeValues{edge_rows(k, 1), k.x(2), k.to(), own, k.slope()});
}

void edge_conv_gradient(const NodeView& n, Backward& back) {
  const Attributes& own = n.node.attributes;
  const ValueId dy = back.gradient(n.out());
  if (!n.has(2)) {
    const Values incoming = add_reverse_index(n, back, n.in(1));
    return back.emit(n.in(0), "edge_conv_gradient", {dy, incoming[0], incoming[1]}, own);
  }
  const Values incoming = add_reverse_index(n, back, n.in(1));
  Values inputs{n.in(0), n.in(1), n.in(2), dy, incoming[0], incoming[1]};
  inputs[3] = back.add("edge_gather", inputs, own, {n.type(0)});
  const ValueId sums =
      back.add("edge_gradient_sums", {n.in(0), inputs[3], n.in(2)}, own, {norm_sums_type(n)});
  back.add_gradient(n.in(2), sums);
  inputs.push_back(n.flag("measured") ? sums : n.in(2));
  back.emit(n.in(0), "edge_norm_gradient", inputs, own);
}

void run_edge_conv_gradient(const Launch& k) {
  k(kernels::GatherEdges{k.from(0),
                         incoming_at(k, 1),
                         k.y(),
                         edge_shape(k, k.samples),
                         {},
                         nullptr,
                         1,
                         edge_sources(k, k.samples)});
}

void run_edge_moments(const Launch& k) {
  const Index earlier_points =
      k.earlier_in_group() * k.size("clouds") * k.size("points") + edge_sources(k).begin;
  const kernels::Tree tree{edge_count(k, k.samples), k.size("channels"), k.scratch(), k.size("k")};
  k(kernels::Moments<kernels::EdgeRows>{edge_rows(k, 1), k.y(), tree, earlier_points * k.size("k"),
                                        joined_coefficients(k)});
}

/// From the terms, their gathered gradients and the coefficients.
void run_edge_gradient_sums(const Launch& k) {
  const kernels::Tree tree{edge_count(k, k.samples) / k.size("k"), k.size("channels"), k.scratch()};
  k(kernels::EdgeGradientSums{k.x(0), k.x(1), k.x(2), k.y(), tree, k.accumulate()});
}

void run_edge_gather(const Launch& k) {
  k(kernels::GatherEdges{k.from(3), incoming_at(k, 4), k.y(), edge_shape(k, k.samples),
                         edge_rows(k, 1), k.x(2), k.slope(), edge_sources(k, k.samples)});
}

void run_edge_norm_gradient(const Launch& k) {
  k(kernels::EdgeNormGradient{edge_rows(k, 1), k.x(3), incoming_at(k, 4), norm_totals(k, 2, 6),
                              k.y(), edge_shape(k, k.samples)});
}

/// From the terms, the norm's weight, whose sign turns a maximum into a minimum, and the
/// neighbours.
void run_edge_max(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::MaxRows<kernels::EdgeRows>{edge_rows(k, 2), k.x(1), k.to(), winners_at(k, k.out(1)),
                                        edge_sources(k, k.samples).size(), s.k, s.channels});
}

/// The `normalize` that follows hands the terms their gradient.
void edge_max_gradient(const NodeView& /*unused*/, Backward& /*unused*/) {}

void run_edge_max_norm_gradient(const Launch& k) {
  const kernels::EdgeShape s = edge_shape(k, k.samples);
  k(kernels::GatherWinningEdges{k.from(1), winners_at(k, k.in(2)), incoming_at(k, 6), k.y(), s});
  k(kernels::EdgeNormGradient{edge_rows(k, 5), k.y(), incoming_at(k, 6), norm_totals(k, 3, 4),
                              k.y(), s});
}

// The nodes that end the backward pass have no edges among their operands, and stay whole.
MaybeRegion edge_conv_region(const NodeView& n, const MaybeWish& wish) {
  return by_sources(n, wish, {1, n.node.inputs.size()});
}
template <std::size_t... kPlaces>
MaybeRegion sources_at(const NodeView& n, const MaybeWish& wish) {
  return by_sources(n, wish, {kPlaces...});
}

Casting from_terms(const NodeView& n) { return {Casting::Results::narrow, {n.in(0)}}; }
Casting to_terms(const NodeView& n) { return {Casting::Results::wide, {n.out()}}; }
Casting between_terms(const NodeView& n) { return {Casting::Results::wide, {n.in(0), n.out()}}; }

}  // namespace

Operators edge_conv_ops() {
  return {
      {"edge_weight", run_backwards, run_edge_weight},
      {"edge_bias", run_backwards, run_edge_bias},
      {"edge_conv", edge_conv_gradient, run_edge_conv, gathers<1>, from_terms, edge_conv_region},
      {"edge_conv_gradient", run_edge_conv_gradient, gathers<1>, to_terms, sources_at<0>},
      {"edge_moments", run_edge_moments, edge_moments_workspace, gathers<2>, sources_at<1>},
      {"edge_gradient_sums", run_edge_gradient_sums, edge_sums_workspace},
      {"edge_gather", run_edge_gather, gathers<3>, between_terms, sources_at<1, 3>},
      {"edge_norm_gradient", run_edge_norm_gradient, gathers<2>},
      {"edge_max", edge_max_gradient, run_edge_max, gathers<1>, from_terms, sources_at<2, 3, 4>},
      {"edge_max_norm_gradient", run_edge_max_norm_gradient, gathers<3>, between_terms}};
}

}  // namespace overspill::ops
