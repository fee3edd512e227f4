#include "operators/norm_statistics.hpp"

#include <stdexcept>

namespace overspill::operators {

NormStatistics::NormStatistics(Tape& tape, NormLayer layer)
    : layer_(std::move(layer)),
      weight_(tape.parameter(layer_.weight)),
      bias_(tape.parameter(layer_.bias)),
      coefficients_(tape.by_group(kernels::kCoefficientRows * layer_.channels)) {
  if (!tape.measures(layer_.name)) return;
  if (tape.least_group() * layer_.rows < 2) {
    throw std::invalid_argument("batch_norm " + layer_.name +
                                " would see one value a channel: it cannot train on a " +
                                (tape.batch() == 1 ? "batch of 1" : "group of 1"));
  }
  moments_ = tape.by_group(kernels::kMomentRows * layer_.channels);
}

std::function<Index(Index)> NormStatistics::workspace(Index rows, Index group) const {
  return [=, width = 2 * layer_.channels](Index samples) {
    return kernels::parts_floats(kernels::ceil_div(samples * rows, group), width) *
           kernels::kFloatBytes;
  };
}

void NormStatistics::measure(Tape& tape, SlotId x) const {
  measure(tape, {.name = "batch_norm moments", .reads = {x}}, kernels::kLeafRows,
          [x](const Binding& b) { return kernels::DenseRows{b[x]}; });
}

void NormStatistics::settle(Tape& tape) const {
  const SlotId mean = tape.parameter(layer_.mean);
  const SlotId variance = tape.parameter(layer_.variance);
  const Index channels = layer_.channels;
  tape.emit({.name = "batch_norm coefficients",
             .reads = moments_ ? Operands{*moments_, weight_, bias_}
                               : Operands{mean, variance, weight_, bias_},
             .writes = {coefficients_},
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::NormCoefficients{b[moments_.value_or(mean)],
                                                  moments_ ? b[*moments_] + channels : b[variance],
                                                  b[weight_], b[bias_], b[coefficients_], channels,
                                                  moments_ ? share(b) : 1.0F, layer_.epsilon});
             }});
  if (!moments_) return;
  tape.emit({.name = "batch_norm running update",
             .reads = {*moments_},
             .updates = {mean, variance},
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::UpdateRunningMoments{b[*moments_], b[mean], b[variance], channels,
                                                      group_rows(b), layer_.momentum});
             }});
}

SlotId NormStatistics::apply(Tape& tape, SlotId x, float slope) const {
  const SlotId y = tape.like(x);
  const Index rows = tape.elements(x) / layer_.channels;
  tape.emit({.name = "batch_norm",
             .reads = {x, coefficients_},
             .writes = {y},
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::Normalize{b[x], b[coefficients_], b[y], b.samples * rows,
                                           layer_.channels, slope});
             }});
  return y;
}

SlotId NormStatistics::sum_gradient(Tape& tape, const Upstream& up) const {
  const Index rows = tape.elements(up.x) / layer_.channels;
  const graph::Node node{.name = "batch_norm gradient sums",
                         .reads = present({up.x, up.dy, coefficients_, up.mask, up.more_dy}),
                         .writes = present({up.gated})};
  return sum_gradient(tape, node, rows, kernels::kLeafRows, [=, *this](const Binding& b) {
    return kernels::NormGradientSums<kernels::DenseRows>{{b[up.x]},
                                                         b[up.dy],
                                                         b[coefficients_],
                                                         b.scratch(),
                                                         b.samples * rows,
                                                         kernels::kLeafRows,
                                                         layer_.channels,
                                                         up.slope,
                                                         address_or_null(b, up.gated),
                                                         address_or_null<std::uint8_t>(b, up.mask),
                                                         address_or_null(b, up.more_dy)};
  });
}

void NormStatistics::hand_out(Tape& tape, SlotId sums) const {
  const Operands gradients{tape.like(weight_), tape.like(bias_)};
  tape.emit({.name = "batch_norm parameter gradients",
             .reads = {sums},
             .writes = gradients,
             .run = [=, channels = layer_.channels](const Binding& b) {
               for (const Index row : {0, 1}) {
                 b.launch(kernels::SumRows{b[sums] + row * channels, b[gradients[row]], 1, 1,
                                           channels, 1.0F, b.accumulate()});
               }
             }});
  tape.add_gradient(weight_, gradients[0]);
  tape.add_gradient(bias_, gradients[1]);
}

kernels::NormTotals NormStatistics::totals(const Binding& b, SlotId sums) const {
  return {b[coefficients_], b[sums], moments_ ? share(b) : 0.0F};
}

}  // namespace overspill::operators
