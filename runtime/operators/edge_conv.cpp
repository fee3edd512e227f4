// A linear layer on edge features, computed for each point: k times fewer products.
#include "operators/edges.hpp"
#include "operators/norm_statistics.hpp"

namespace overspill::operators {
namespace {

using std::int32_t;

/// The operands of an EdgeConv, and the nodes that its variants share.
struct Edges {
  SlotId terms;
  SlotId neighbours;
  kernels::EdgeShape shape;

  [[nodiscard]] Index count() const { return shape.clouds * shape.points * shape.k; }
  [[nodiscard]] kernels::EdgeShape tile(const Binding& b) const {
    return {b.samples * shape.clouds, shape.points, shape.k, shape.channels};
  }
  [[nodiscard]] kernels::EdgeRows rows(const Binding& b) const {
    return {b[terms], b.as<int32_t>(neighbours), shape.points};
  }
  [[nodiscard]] kernels::IncomingEdges reverse(const Binding& b, const Incoming& incoming) const {
    return {b.as<int32_t>(incoming.starts), b.as<int32_t>(incoming.edges),
            kernels::Divisor(shape.k)};
  }

  /// A node that also reads the terms and the neighbours, and gathers for each edge `visits` times.
  [[nodiscard]] graph::Node node(const char* name, Operands reads, Index visits) const {
    reads.insert(reads.end(), {terms, neighbours});
    return {.name = name,
            .reads = std::move(reads),
            .gathered_bytes_per_sample = visits * count() * shape.channels * kernels::kFloatBytes};
  }

  SlotId store(Tape& tape, std::optional<SlotId> coefficients, float slope) const {
    const SlotId y = tape.tiled(count() * shape.channels);
    graph::Node values = node("edge_conv", present({coefficients}), 1);
    values.writes = {y};
    values.run = [=, *this](const Binding& b) {
      b.launch(
          kernels::EdgeValues{rows(b), address_or_null(b, coefficients), b[y], tile(b), slope});
    };
    tape.emit(std::move(values));
    return y;
  }
};

Forward plain(Tape& tape, const Edges& edges) {
  return {
      edges.store(tape, std::nullopt, kNoActivation), [=](Tape& back, SlotId dy) {
        const Incoming incoming = emit_reverse_index(back, edges.neighbours, edges.shape);
        const graph::Node node{
            .name = "edge_conv gradient",
            .reads = {dy, incoming.starts, incoming.edges},
            .gathered_bytes_per_sample = back.elements(dy) * kernels::kFloatBytes};
        emit_gradient(back, edges.terms, node, [=](const Binding& b, float* d_terms) {
          b.launch(kernels::GatherEdges{b[dy], edges.reverse(b, incoming), d_terms, edges.tile(b)});
        });
      }};
}

Forward normalized(Tape& tape, const Edges& edges, const NormStatistics& norm, float slope) {
  norm.settle(tape);
  const SlotId coefficients = norm.coefficients();
  return {edges.store(tape, coefficients, slope), [=](Tape& back, SlotId dy) {
            const SlotId sums = norm.sum_gradient(
                back, edges.node("edge_conv gradient sums", {dy, coefficients}, 1), edges.count(),
                edges.shape.k, [=](const Binding& b) {
                  return kernels::NormGradientSums<kernels::EdgeRows>{edges.rows(b),
                                                                      b[dy],
                                                                      b[coefficients],
                                                                      b.scratch(),
                                                                      b.samples * edges.count(),
                                                                      edges.shape.k,
                                                                      edges.shape.channels,
                                                                      slope};
                });
            const Incoming incoming = emit_reverse_index(back, edges.neighbours, edges.shape);
            const SlotId gathered = back.like(edges.terms);
            graph::Node gather = edges.node("edge_conv gather",
                                            {dy, coefficients, incoming.starts, incoming.edges}, 3);
            gather.writes = {gathered};
            gather.run = [=](const Binding& b) {
              b.launch(kernels::GatherEdges{b[dy], edges.reverse(b, incoming), b[gathered],
                                            edges.tile(b), edges.rows(b), b[coefficients], slope});
            };
            back.emit(std::move(gather));
            emit_gradient(
                back, edges.terms,
                edges.node("edge_conv norm gradient",
                           {gathered, coefficients, sums, incoming.starts, incoming.edges}, 2),
                [=](const Binding& b, float* d_terms) {
                  b.launch(kernels::EdgeNormGradient{edges.rows(b), b[gathered],
                                                     edges.reverse(b, incoming),
                                                     norm.totals(b, sums), d_terms, edges.tile(b)});
                });
          }};
}

Forward pooled(Tape& tape, const Edges& edges, const NormStatistics& norm, float slope) {
  const MaxOver maximum{
      {edges.shape.clouds * edges.shape.points, edges.shape.k, edges.shape.channels}};
  const Picked picked = maximum.add_results(tape);
  graph::Node pick = edges.node("edge_conv max", {norm.weight()}, 1);
  pick.writes = {picked.values, picked.winners};
  pick.run = [=](const Binding& b) {
    const Axis& axis = maximum.axis;
    b.launch(kernels::MaxRows<kernels::EdgeRows>{
        edges.rows(b), b[norm.weight()], b[picked.values], maximum.winners(b, picked.winners),
        b.samples * axis.groups, axis.group, axis.columns});
  };
  tape.emit(std::move(pick));
  norm.settle(tape);
  return {norm.apply(tape, picked.values, slope), [=](Tape& back, SlotId dy) {
            const SlotId gated = back.like(dy);
            const SlotId sums = norm.sum_gradient(back, {picked.values, dy, slope, gated});
            const Incoming incoming = emit_reverse_index(back, edges.neighbours, edges.shape);
            emit_gradient(back, edges.terms,
                          edges.node("edge_conv max gradient",
                                     {gated, picked.winners, norm.coefficients(), sums,
                                      incoming.starts, incoming.edges},
                                     3),
                          [=](const Binding& b, float* d_terms) {
                            b.launch(kernels::GatherWinningEdges{
                                b[gated], maximum.winners(b, picked.winners),
                                edges.reverse(b, incoming), d_terms, edges.tile(b)});
                            b.launch(kernels::EdgeNormGradient{
                                edges.rows(b), d_terms, edges.reverse(b, incoming),
                                norm.totals(b, sums), d_terms, edges.tile(b)});
                          });
          }};
}

/// A linear map of a parameter. `move(binding, from, to, backward)` launches either direction.
template <class Move>
SlotId rearrange(Tape& tape, const std::string& name, SlotId from, Index elements, Move move) {
  const SlotId to = tape.shared(elements);
  tape.emit({.name = name, .reads = {from}, .writes = {to}, .run = [=](const Binding& b) {
               move(b, b[from], b[to], false);
             }});
  return tape.chain({from}, {to, [=](Tape& back, SlotId dy) {
                               emit_gradient(
                                   back, from, {.name = name + " gradient", .reads = {dy}},
                                   [=](const Binding& b, float* dx) { move(b, b[dy], dx, true); });
                             }});
}

}  // namespace

Forward EdgeTerms::operator()(Tape& tape, const Operands& in) const {
  const SlotId weight =
      rearrange(tape, "edge_conv weight", tape.parameter(weights.weight), 2 * outputs * inputs,
                [*this](const Binding& b, const float* from, float* to, bool backward) {
                  b.launch(kernels::EdgeWeights{from, to, outputs, inputs, backward, centre_first});
                });
  std::optional<SlotId> bias;
  if (weights.bias) {  // Each term takes half.
    bias = rearrange(tape, "edge_conv bias", tape.parameter(*weights.bias), 2 * outputs,
                     [*this](const Binding& b, const float* from, float* to, bool backward) {
                       if (backward)
                         return b.launch(kernels::SumRows{from, to, 2, 2, outputs, 0.5F, false});
                       b.launch(kernels::RepeatRows{from, to, 2, 2, outputs, 0.5F});
                     });
  }
  return emit_product(tape, in[0], weight, bias, inputs, kNoActivation);
}

Forward EdgeConv::operator()(Tape& tape, const Operands& in) const {
  const Edges edges{in[0], in[1], shape};
  if (!norm) return plain(tape, edges);
  const NormStatistics statistics(tape, *norm);
  statistics.measure(tape, edges.node("edge_conv moments", {}, 2), shape.k,
                     [edges](const Binding& b) { return edges.rows(b); });
  return takes_maximum ? pooled(tape, edges, statistics, slope)
                       : normalized(tape, edges, statistics, slope);
}

}  // namespace overspill::operators
