#include "operators/norm_statistics.hpp"

namespace overspill {

using namespace operators;

namespace {

void emit_input_gradient(Tape& tape, const NormStatistics& norm, Index channels, SlotId x,
                         SlotId dy, SlotId sums, float slope) {
  const Index rows = tape.elements(x) / channels;
  emit_gradient(tape, x,
                {.name = "batch_norm gradient", .reads = {x, dy, norm.coefficients(), sums}},
                [=](const Binding& b, float* dx) {
                  b.launch(kernels::NormGradient{b[x], b[dy], norm.totals(b, sums), dx,
                                                 b.samples * rows, channels, slope});
                });
}

/// Two norms are measured together, and summed together, so each direction has one barrier.
Forward with_residual(Tape& tape, const Norm& fused, SlotId x, SlotId residual) {
  const Index rows = fused.layer.rows;
  const Index channels = fused.layer.channels;
  const float slope = fused.slope;
  const NormStatistics norm(tape, fused.layer);
  norm.measure(tape, x);
  std::optional<NormStatistics> other;
  std::optional<SlotId> other_coefficients;
  if (fused.residual_layer) {
    other_coefficients = other.emplace(tape, *fused.residual_layer).coefficients();
    other->measure(tape, residual);
    other->settle(tape);
  }
  norm.settle(tape);
  const SlotId y = tape.like(x);
  const std::optional<SlotId> mask =
      slope != kNoActivation ? add_mask(tape, rows, channels) : std::nullopt;
  tape.emit({.name = "batch_norm and add",
             .reads = present({x, residual, norm.coefficients(), other_coefficients}),
             .writes = present({y, mask}),
             .run = [=](const Binding& b) {
               b.launch(kernels::Normalize{b[x], b[norm.coefficients()], b[y], b.samples * rows,
                                           channels, slope, b[residual],
                                           address_or_null(b, other_coefficients),
                                           address_or_null<std::uint8_t>(b, mask)});
             }});

  const auto backward = [=](Tape& back, SlotId dy, std::optional<SlotId> more_dy = std::nullopt) {
    std::optional<SlotId> gated;
    if (mask || more_dy) gated = back.like(dy);
    const SlotId sums = norm.sum_gradient(back, {x, dy, slope, gated, mask, more_dy});
    const SlotId gradient = gated.value_or(dy);
    if (other) {
      const SlotId other_sums = other->sum_gradient(back, {residual, gradient});
      emit_input_gradient(back, *other, channels, residual, gradient, other_sums, kNoActivation);
    } else {
      back.add_gradient(residual, gradient);
    }
    emit_input_gradient(back, norm, channels, x, gradient, sums, kNoActivation);
  };
  return {y, backward, backward};
}

}  // namespace

Forward Norm::operator()(Tape& tape, const Operands& in) const {
  const SlotId x = in[0];
  if (in.size() > 1) return with_residual(tape, *this, x, in[1]);
  const NormStatistics norm(tape, layer);
  norm.measure(tape, x);
  norm.settle(tape);
  return {norm.apply(tape, x, slope), [=, *this](Tape& back, SlotId dy) {
            emit_input_gradient(back, norm, layer.channels, x, dy,
                                norm.sum_gradient(back, {x, dy, slope}), slope);
          }};
}

// The maxima are found before the barrier, and are all that the gradient sums need. So `x` is read
// in one stretch of the forward pass, and in one of the backward pass.
template <class Maximum>
Forward PooledNorm<Maximum>::operator()(Tape& tape, const Operands& in) const {
  const SlotId x = in[0];
  const NormStatistics norm(tape, layer);
  norm.measure(tape, x);
  const Picked picked = maximum.pick(tape, x, norm.weight());
  norm.settle(tape);
  return {norm.apply(tape, picked.values, slope), [=, *this](Tape& back, SlotId dy) {
            const SlotId gated = back.like(dy);
            const SlotId sums = norm.sum_gradient(back, {picked.values, dy, slope, gated});
            emit_gradient(back, x,
                          {.name = "batch_norm and max gradient",
                           .reads = {x, gated, picked.winners, norm.coefficients(), sums}},
                          [=, *this](const Binding& b, float* dx) {
                            const auto pooled = maximum.gradient(b, gated, picked.winners, dx);
                            b.launch(kernels::PooledNormGradient<std::decay_t<decltype(pooled)>>{
                                pooled, b[x], norm.totals(b, sums)});
                          });
          }};
}

template struct operators::PooledNorm<MaxOver>;
template struct operators::PooledNorm<MaxPool>;

Tensor batch_norm(const Tensor& x, const std::string& name) {
  const TensorType type = Operand("batch_norm " + name, x).channels_last();
  graph::Graph& graph = Access::graph(x);
  const auto declare = [&](const char* suffix, float start, bool trainable) {
    return graph.declare({.name = name + suffix,
                          .shape = {type.channels()},
                          .start = {.scale = start},
                          .trainable = trainable});
  };
  const NormLayer layer{name,
                        declare(".weight", 1, true),
                        declare(".bias", 0, true),
                        declare(".running_mean", 0, false),
                        declare(".running_var", 1, false),
                        type.rows(),
                        type.channels()};
  graph.counters.push_back(name + ".num_batches_tracked");
  return Access::apply({x}, type, Norm{layer}, name);
}

}  // namespace overspill
