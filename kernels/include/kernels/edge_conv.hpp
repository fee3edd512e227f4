// EdgeConv's first layer, computed from the terms of each point; see EdgeRows.
#pragma once

#include "kernels/batch_norm.hpp"
#include "kernels/extremes.hpp"
#include "kernels/window.hpp"

namespace overspill::kernels {

/// From a layer's weight [outputs, 2, inputs] to that of the terms, [2, outputs, inputs]; or their
/// gradients the other way.
struct EdgeWeights {
  const float* from;
  float* to;
  Index outputs;
  Index inputs;
  bool backward;
  bool centre_first = false;  ///< As in EdgeFeatures.

  [[nodiscard]] Grid grid() const { return {outputs, inputs}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index on_difference = (2 * row + (centre_first ? 1 : 0)) * inputs + column;
    const Index on_centre = on_difference + (centre_first ? -inputs : inputs);
    const Index in_terms = row * inputs + column;
    if (backward) {
      const auto own = L::load(from + outputs * inputs + in_terms);
      L::store(to + on_difference, L::load(from + in_terms) - own);
      L::store(to + on_centre, own);
    } else {
      const auto other = L::load(from + on_difference);
      L::store(to + in_terms, other);
      L::store(to + outputs * inputs + in_terms, L::load(from + on_centre) - other);
    }
  }
};

struct EdgeShape {
  Index clouds;
  Index points;
  Index k;
  Index channels;

  [[nodiscard]] Grid grid(Index visits) const { return {clouds * points, channels, visits * k}; }
};

/// Stores activation(norm(x)) for every edge.
struct EdgeValues {
  EdgeRows x;
  const float* coefficients;  ///< Null for no norm.
  MutableReals y;
  EdgeShape shape;
  float slope;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return y.is_narrow(); }
  [[nodiscard]] Grid grid() const { return shape.grid(1); }
  [[nodiscard]] Stripes stripes() const { return {shape.k, {y}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index point, Index c) const {
    const Affine<L> norm(coefficients, shape.channels, c);
    const auto values = x.read<L>(point, shape.k, shape.channels, c);
    for (Index r = 0; r < shape.k; ++r) {
      L::store(y + (point * shape.k + r) * shape.channels + c, rectify(norm(values[r]), slope));
    }
  }
};

/// What ReverseNeighbours wrote.
struct IncomingEdges {
  const std::int32_t* starts;
  const std::int32_t* edges;
  Divisor by_k;

  /// Calls `visit(source, r)` for each edge that ends at `point`, which is the r-th neighbour of
  /// `source`. Points are numbered through all clouds. Returns the count.
  template <class Visit>
  OVERSPILL_SHARED Index visit_all(const EdgeShape& shape, Index point, const Visit& visit) const {
    const Index cloud = quotient(point, shape.points);
    const std::int32_t* list = edges + cloud * shape.points * shape.k;
    const Index begin = starts[point + cloud];
    const Index end = starts[point + cloud + 1];
    for (Index i = begin; i < end; ++i) {
      const Index source = by_k.divide(list[i]);
      visit(cloud * shape.points + source, list[i] - source * shape.k);
    }
    return end - begin;
  }
};

/// Sums the edges' gradients into those of the terms, back through EdgeValues' activation.
struct GatherEdges {
  Reals dy;
  IncomingEdges incoming;
  float* d_terms;
  EdgeShape shape;
  EdgeRows x = {};  ///< Not read without `coefficients`, which says that there is no activation.
  const float* coefficients = nullptr;
  float slope = 1;
  /// The points whose edges `dy` and the neighbours hold. A slab adds to what earlier ones wrote.
  Range sources{0, shape.clouds* shape.points};

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return dy.is_narrow(); }
  [[nodiscard]] Grid grid() const { return shape.grid(4); }
  [[nodiscard]] Stripes stripes() const { return {shape.k, {dy}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index point, Index c) const {
    const Index channels = shape.channels;
    const auto gradient = [&](Index source, Index r) {
      return L::load(dy + ((source - sources.begin) * shape.k + r) * channels + c);
    };
    const Affine<L> norm(coefficients, channels, c);
    float* cell = d_terms + 2 * point * channels + c;
    typename L::Float own{};
    if (sources.holds(point) && coefficients == nullptr) {
      for (Index r = 0; r < shape.k; ++r) own += gradient(point, r);
    } else if (sources.holds(point)) {
      const auto values = x.read<L>(point - sources.begin, shape.k, channels, c);
      for (Index r = 0; r < shape.k; ++r) own += norm.gate(values[r], gradient(point, r), slope);
    }
    if (sources.holds(point)) L::store(cell + channels, own);

    typename L::Float others{};
    typename L::Float term{};
    bool is_begun = false;  // Most points get nothing from a slab, and cost it only their indices.
    incoming.visit_all(shape, point, [&](Index source, Index r) {
      if (!sources.holds(source)) return;
      if (!is_begun && sources.begin > 0) others = L::load(cell);
      if (!is_begun && coefficients != nullptr) term = L::load(x.terms + 2 * point * channels + c);
      is_begun = true;
      others += coefficients == nullptr
                    ? gradient(source, r)
                    : norm.gate(term + L::load(x.terms + (2 * source + 1) * channels + c),
                                gradient(source, r), slope);
    });
    if (is_begun || sources.begin == 0) L::store(cell, others);
  }
};

/// The same where a maximum over each point's edges has left one gradient for all of them.
struct GatherWinningEdges {
  Reals dy;
  Winners winners;
  IncomingEdges incoming;
  float* d_terms;
  EdgeShape shape;

  [[nodiscard]] bool is_narrow() const { return dy.is_narrow(); }
  [[nodiscard]] Grid grid() const { return shape.grid(2); }
  template <class L>
  OVERSPILL_SHARED void at(Index point, Index c) const {
    const Index channels = shape.channels;
    typename L::Float others{};
    incoming.visit_all(shape, point, [&](Index source, Index r) {
      const Index i = source * channels + c;
      others += where(winners.load<L>(i) == static_cast<std::int32_t>(r), L::load(dy + i),
                      typename L::Float{});
    });
    L::store(d_terms + 2 * point * channels + c, others);
    L::store(d_terms + (2 * point + 1) * channels + c, L::load(dy + point * channels + c));
  }
};

/// The gradient sums of the edges' norm, from what GatherEdges wrote. An edge is U[j] + V[i], so
/// each term meets just the gradients that were gathered into it, and no edge is read again.
struct EdgeGradientSums {
  const float* terms;
  const float* gathered;
  const float* coefficients;
  float* sums;
  Tree tree;  ///< Over the points.
  bool accumulate;

  using Merging = Adds;
  static constexpr Index kFloats = 2;

  [[nodiscard]] static Stripes stripes() { return {}; }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Partial<L> leaf(Index part, Index c) const {
    const Index channels = tree.columns;
    const auto mean = L::load(coefficients + c);
    Partial<L> sum{};
    for (Index r = 0; r < tree.rows_of(part); ++r) {
      const Index i = 2 * (part * tree.part_rows + r) * channels + c;
      const auto own = L::load(gathered + i + channels);
      sum.first +=
          L::load(gathered + i) * L::load(terms + i) + own * (L::load(terms + i + channels) - mean);
      sum.second += own;
    }
    return sum;
  }
  template <class L>
  OVERSPILL_SHARED void finish(Partial<L> total, Index c) const {
    finish_gradient_sums(total, coefficients, sums, accumulate, tree.columns, c);
  }
};

/// Takes gathered gradients back through the edges' norm. That is linear in them, so it can follow
/// the gathering, and no edge's gradient has to outlast the wait for the batch's sums.
struct EdgeNormGradient {
  EdgeRows x;
  const float* gathered;
  IncomingEdges incoming;
  NormTotals totals;
  float* d_terms;  ///< May be `gathered`.
  EdgeShape shape;

  [[nodiscard]] Grid grid() const { return shape.grid(2); }
  template <class L>
  OVERSPILL_SHARED void at(Index point, Index c) const {
    const Index channels = shape.channels;
    const Index i = 2 * point * channels + c;
    const auto mean = L::load(totals.coefficients + c);
    const auto values = x.read<L>(point, shape.k, channels, c);
    typename L::Float own{};
    for (Index r = 0; r < shape.k; ++r) own += values[r] - mean;
    typename L::Float others{};
    const auto term = L::load(x.terms + i) - mean;
    const Index count = incoming.visit_all(shape, point, [&](Index source, Index /*r*/) {
      others += term + L::load(x.terms + (2 * source + 1) * channels + c);
    });
    const auto norm = totals.of<L>(channels, c);
    L::store(d_terms + i, norm.gradient(L::load(gathered + i), others, static_cast<float>(count)));
    L::store(d_terms + i + channels,
             norm.gradient(L::load(gathered + i + channels), own, static_cast<float>(shape.k)));
  }
};

}  // namespace overspill::kernels
