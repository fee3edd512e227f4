#include "kernels/neighbourhood.hpp"
#include "kernels/references.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

/// The edge tensor, written out in full.
struct EdgeCase {
  using N = Neighbourhood;
  static constexpr Index kEdges = 2 * N::kEdges;

  Rig& rig;
  N graph{};
  Floats terms = random_floats(4 * N::kPoints * rig.columns, 1);
  Doubles x =
      tabulate(kEdges * rig.columns, [this](Index i) { return terms[other(i)] + terms[own(i)]; });
  Floats dy = random_floats(kEdges * rig.columns, 2);
  NormCase norm{rig.columns};
  EdgeShape shape{2, N::kPoints, N::kK, rig.columns};
  EdgeRows rows{rig.put(terms), rig.put(graph.neighbours), N::kPoints};
  IncomingEdges incoming{rig.put(graph.starts), rig.put(graph.edges), Divisor(N::kK)};

  /// Where the two terms of an element of `x` lie.
  [[nodiscard]] Index other(Index i) const {
    return 2 * graph.target(i / rig.columns) * rig.columns + i % rig.columns;
  }
  [[nodiscard]] Index own(Index i) const {
    return (2 * (i / rig.columns / N::kK) + 1) * rig.columns + i % rig.columns;
  }

  [[nodiscard]] Doubles gathered(const Doubles& dx) const {
    Doubles d_terms(terms.size());
    for (Index i = 0; i < std::ssize(dx); ++i) {
      d_terms[other(i)] += dx[i];
      d_terms[own(i)] += dx[i];
    }
    return d_terms;
  }
};

}  // namespace

template <>
void conform<EdgeWeights>(Rig& rig) {
  const Floats weight = random_floats(2 * rig.cells, 1);
  const Floats probe = random_floats(2 * rig.cells, 2);
  for (const bool centre_first : {false, true}) {
    float* terms = rig.result(2 * rig.cells);
    float* back = rig.result(2 * rig.cells);
    rig.run(EdgeWeights{rig.put(weight), terms, kRows, rig.columns, false, centre_first});
    rig.run(EdgeWeights{rig.put(probe), back, kRows, rig.columns, true, centre_first});
    Doubles expected_terms(2 * rig.cells);
    Doubles expected_back(2 * rig.cells);
    for (Index i = 0; i < rig.cells; ++i) {
      const Index left = i / rig.columns * rig.columns + i;
      const Index difference = centre_first ? left + rig.columns : left;
      const Index centre = centre_first ? left : left + rig.columns;
      expected_terms[i] = weight[difference];
      expected_terms[rig.cells + i] = weight[centre] - weight[difference];
      expected_back[difference] = probe[i] - probe[rig.cells + i];
      expected_back[centre] = probe[rig.cells + i];
    }
    rig.expect(terms, expected_terms);
    rig.expect(back, expected_back);
  }
}

template <>
void conform<EdgeValues>(Rig& rig) {
  const EdgeCase edges{rig};
  float* y = rig.result(std::ssize(edges.x));
  rig.run(EdgeValues{edges.rows, nullptr, y, edges.shape, 1});
  rig.expect(y, edges.x);
  rig.run(EdgeValues{edges.rows, rig.put(edges.norm.coefficients), y, edges.shape, 0.2F});
  rig.expect(y, tabulate(std::ssize(edges.x),
                         [&](Index i) { return leaky(edges.norm.apply(edges.x[i], i)); }));
}

template <>
void conform<Moments<EdgeRows>>(Rig& rig) {
  const EdgeCase edges{rig};
  float* moments = rig.result(2 * rig.columns);
  rig.run(Moments<EdgeRows>{edges.rows, moments, rig.tree(EdgeCase::kEdges, 2, edges.shape.k), 0});
  rig.expect(moments, moments_of(edges.x, EdgeCase::kEdges, rig.columns));
}

template <>
void conform<MaxRows<EdgeRows>>(Rig& rig) {
  const EdgeCase edges{rig};
  const Floats scales = mixed_scales(rig.columns);
  const Index points = 2 * edges.shape.points;
  const MaxRows<EdgeRows> call{edges.rows,
                               rig.put(scales),
                               rig.result(points * rig.columns),
                               room_for_winners(rig, points * rig.columns, edges.shape.k),
                               points,
                               edges.shape.k,
                               rig.columns};
  rig.run(call);
  Extremes(edges.x, edges.shape.k, scales).check(rig, call.y.floats(), call.winners);
}

template <>
void conform<EdgeGradientSums>(Rig& rig) {
  const EdgeCase edges{rig};
  const Doubles gathered = edges.gathered(widened(edges.dy));
  float* sums = rig.result(2 * rig.columns);
  rig.run(EdgeGradientSums{edges.rows.terms, rig.put(Floats(gathered.begin(), gathered.end())),
                           rig.put(edges.norm.coefficients), sums,
                           rig.tree(2 * edges.shape.points, 2), false});
  rig.expect(sums, edges.norm.gradient_sums(edges.x, widened(edges.dy), EdgeCase::kEdges));
}

template <>
void conform<GatherEdges>(Rig& rig) {
  const EdgeCase edges{rig};
  float* d_terms = rig.result(std::ssize(edges.terms));
  rig.run(GatherEdges{rig.put(edges.dy), edges.incoming, d_terms, edges.shape});
  rig.expect(d_terms, edges.gathered(widened(edges.dy)));
  rig.run(GatherEdges{rig.put(edges.dy), edges.incoming, d_terms, edges.shape, edges.rows,
                      rig.put(edges.norm.coefficients), 0.2F});
  rig.expect(d_terms, edges.gathered(edges.norm.gated(edges.x, edges.dy)));
}

template <>
void conform<GatherWinningEdges>(Rig& rig) {
  const EdgeCase edges{rig};
  const Extremes maxima(edges.x, edges.shape.k, mixed_scales(rig.columns));
  float* d_terms = rig.result(std::ssize(edges.terms));
  rig.run(GatherWinningEdges{rig.put(edges.dy), maxima.put_winners(rig), edges.incoming, d_terms,
                             edges.shape});
  rig.expect(d_terms, edges.gathered(maxima.scatter(edges.dy)));
}

template <>
void conform<EdgeNormGradient>(Rig& rig) {
  const EdgeCase edges{rig};
  const Doubles gathered = edges.gathered(widened(edges.dy));
  float* d_terms = rig.put(Floats(gathered.begin(), gathered.end()));
  rig.run(EdgeNormGradient{edges.rows, d_terms, edges.incoming, edges.norm.totals(rig), d_terms,
                           edges.shape});
  rig.expect(d_terms, edges.gathered(edges.norm.gradient(edges.x, widened(edges.dy))));

  for (const Index k : {1, 2, 3, 7, 20, 128, 1000, 65537}) {
    for (const Index edge : {Index{0}, k - 1, k, INT32_MAX / k * k - 1, Index{INT32_MAX}})
      CHECK(Divisor(k).divide(edge) == edge / k);
  }
}

}  // namespace overspill::test
