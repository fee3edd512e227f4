#include <stdexcept>

#include "kernels/trees.hpp"
#include "operators/common.hpp"

namespace overspill {
namespace {

using namespace operators;
using kernels::kFloatBytes;

constexpr float kEpsilon = 1e-5F;
constexpr float kMomentum = 0.1F;

struct BatchNorm {
  std::string name;
  std::size_t weight_id;
  std::size_t bias_id;
  std::size_t mean_id;
  std::size_t variance_id;
  Index rows;  ///< For each sample.
  Index channels;

  Forward operator()(Tape& tape, const Operands& operands) const {
    const SlotId x = operands[0];
    const SlotId weight = tape.parameter(weight_id);
    const SlotId bias = tape.parameter(bias_id);
    // The coefficients outlive the update of the weights, so the rest can be recomputed at any
    // time.
    const SlotId coefficients = tape.shared(kernels::kCoefficientRows * channels);
    if (tape.is_training()) {
      use_batch_statistics(tape, x, weight, bias, coefficients);
    } else {
      use_running_statistics(tape, weight, bias, coefficients);
    }
    const SlotId y = tape.like(x);
    tape.emit(
        {.name = "batch_norm",
         .reads = {x, coefficients},
         .writes = {y},
         .run = [=, *this](const Binding& b) {
           b.launch(kernels::Normalize{b[x], b[coefficients], b[y], b.samples * rows, channels});
         }});
    return {y, [=, *this](Tape& back, SlotId dy) {
              backward(back, x, weight, bias, coefficients, dy);
            }};
  }

  void use_batch_statistics(Tape& tape, SlotId x, SlotId weight, SlotId bias,
                            SlotId coefficients) const {
    const Index batch_rows = tape.batch() * rows;
    if (batch_rows < 2) {
      throw std::invalid_argument(
          "batch_norm " + name + " would see one value a channel: it cannot train on a batch of 1");
    }
    const SlotId moments = tape.shared(kernels::kMomentRows * channels);
    tape.emit({.name = "batch_norm moments",
               .reads = {x},
               .writes = {moments},
               .workspace =
                   [*this](Index samples) {
                     return kernels::tree_floats(samples * rows, kernels::kMomentRows * channels) *
                            kFloatBytes;
                   },
               .run =
                   [=, *this](const Binding& b) {
                     kernels::accumulate_moments(b.launcher, b[x], b.samples * rows, channels,
                                                 b[moments], b.first_sample * rows, b.scratch());
                   }});
    tape.emit({.name = "batch_norm coefficients",
               .reads = {moments, weight, bias},
               .writes = {coefficients},
               .run = [=, *this](const Binding& b) {
                 b.launch(kernels::NormCoefficients{
                     b[moments], b[moments] + channels, b[weight], b[bias], b[coefficients],
                     channels, 1.0F / static_cast<float>(batch_rows), kEpsilon});
               }});
    const SlotId mean = tape.parameter(mean_id);
    const SlotId variance = tape.parameter(variance_id);
    tape.emit({.name = "batch_norm running update",
               .reads = {moments},
               .updates = {mean, variance},
               .run = [=, *this](const Binding& b) {
                 b.launch(kernels::UpdateRunningMoments{b[moments], b[mean], b[variance], channels,
                                                        batch_rows, kMomentum});
               }});
  }

  void use_running_statistics(Tape& tape, SlotId weight, SlotId bias, SlotId coefficients) const {
    const SlotId mean = tape.parameter(mean_id);
    const SlotId variance = tape.parameter(variance_id);
    tape.emit({.name = "batch_norm coefficients",
               .reads = {mean, variance, weight, bias},
               .writes = {coefficients},
               .run = [=, *this](const Binding& b) {
                 b.launch(kernels::NormCoefficients{b[mean], b[variance], b[weight], b[bias],
                                                    b[coefficients], channels, 1.0F, kEpsilon});
               }});
  }

  void backward(Tape& tape, SlotId x, SlotId weight, SlotId bias, SlotId coefficients,
                SlotId dy) const {
    const SlotId d_weight = tape.like(weight);
    const SlotId d_bias = tape.like(bias);
    const auto tree = [*this](Index samples) {
      return kernels::tree_floats(samples * rows, channels);
    };
    const auto sum_over_tile = [=, *this](const Binding& b) {
      float* weight_parts = b.scratch();
      float* bias_parts = weight_parts + tree(b.samples);
      b.launch(kernels::NormGradientSums{b[x], b[dy], b[coefficients], weight_parts, bias_parts,
                                         b.samples * rows, kernels::kFanIn, channels});
      const Index count = kernels::ceil_div(b.samples * rows, kernels::kFanIn);
      const auto total = [&](float* parts, SlotId into) {
        kernels::sum_all_rows(b.launcher,
                              {parts, b[into], count, count, channels, 1.0F, b.accumulate()},
                              parts + count * channels);
      };
      total(weight_parts, d_weight);
      total(bias_parts, d_bias);
    };
    tape.emit({.name = "batch_norm gradient sums",
               .reads = {x, dy, coefficients},
               .writes = {d_weight, d_bias},
               .workspace = [=](Index samples) { return 2 * tree(samples) * kFloatBytes; },
               .run = sum_over_tile});
    const float inverse_rows = 1.0F / static_cast<float>(tape.batch() * rows);
    emit_gradient(
        tape, x, {.name = "batch_norm gradient", .reads = {x, dy, coefficients, d_weight, d_bias}},
        [=, *this](const Binding& b, float* dx) {
          b.launch(kernels::NormGradient{b[x], b[dy], b[coefficients], b[d_weight], b[d_bias], dx,
                                         b.samples * rows, channels, inverse_rows});
        });
    tape.add_gradient(weight, d_weight);
    tape.add_gradient(bias, d_bias);
  }
};

}  // namespace

Tensor batch_norm(const Tensor& x, const std::string& name) {
  const TensorType type = Operand("batch_norm " + name, x).channels_last();
  graph::Graph& graph = Access::graph(x);
  const auto declare = [&](const char* suffix, float start, bool trainable) {
    return graph.declare({.name = name + suffix,
                          .shape = {type.channels()},
                          .start = {.scale = start},
                          .trainable = trainable});
  };
  const BatchNorm layer{name,
                        declare(".weight", 1, true),
                        declare(".bias", 0, true),
                        declare(".running_mean", 0, false),
                        declare(".running_var", 1, false),
                        type.rows(),
                        type.channels()};
  graph.counters.push_back(name + ".num_batches_tracked");
  return Access::apply({x}, type, layer, name);
}

}  // namespace overspill
