// The optimiser, and the clipping of gradients.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

float to_float(double value) { return static_cast<float>(value); }

/// A gradient's squares are summed in this many columns.
Index square_columns(const NodeView& n) { return std::gcd(n.type(0).elements(), kernels::kFanIn); }
Index square_parts(const NodeView& n) {
  return kernels::ceil_div(n.type(0).elements() / square_columns(n), kernels::kFanIn) *
         square_columns(n);
}

Index squares_workspace(const NodeView& n, Index /*samples*/) {
  return kernels::parts_floats(square_parts(n), 1) * kFloatBytes;
}

/// Starts the sum, or adds to the one that it updates.
void run_gradient_norm(const Launch& k) {
  const Index parts = square_parts(k);
  const bool adds = !k.node.updates.empty();
  k(kernels::SumSquares{k.x(0), k.scratch(), k.type(0).elements() / square_columns(k),
                        kernels::kFanIn, square_columns(k)});
  kernels::sum_all_rows(k.launcher,
                        {k.scratch(), adds ? k.updated(0) : k.y(), parts, parts, 1, 1.0F, adds},
                        k.scratch() + parts);
}

void run_clip_factor(const Launch& k) { k(kernels::ClipFactor{k.x(0), k.y(), k.real("limit")}); }

/// From the gradient, and perhaps a factor for it and the loss. It updates the moments, and then
/// the weight.
void run_update(const Launch& k) {
  const ParameterGroup& own =
      k.step.groups[std::min<std::size_t>(k.integer("group"), k.step.groups.size() - 1)];
  const auto optimizer = static_cast<Optimizer>(k.choice("optimiser", {"sgd", "adam", "adamw"}));
  const Index count = k.type(0).elements();
  float* weight = k.updated(k.node.updates.size() - 1);
  if (optimizer == Optimizer::sgd) {
    return k(kernels::SgdUpdate{k.x(0), weight, k.node.updates.size() > 1 ? k.updated(0) : nullptr,
                                count, to_float(own.learning_rate), to_float(own.momentum),
                                to_float(own.weight_decay), k.x(1), own.nesterov, k.x(2)});
  }
  const bool decoupled = optimizer == Optimizer::adamw;
  k(kernels::AdamUpdate{
      k.x(0), weight, k.updated(0), k.updated(1), count,
      to_float(own.learning_rate / (1 - std::pow(own.beta1, k.step.number))),
      to_float(std::sqrt(1 - std::pow(own.beta2, k.step.number))), to_float(1 - own.beta1),
      to_float(1 - own.beta2), to_float(own.epsilon), to_float(decoupled ? 0 : own.weight_decay),
      to_float(decoupled ? 1 - own.learning_rate * own.weight_decay : 1), k.x(1), k.x(2)});
}

}  // namespace

Operators update_ops() {
  return {{"gradient_norm", run_gradient_norm, squares_workspace},
          {"clip_factor", run_clip_factor},
          {"update", run_update}};
}

}  // namespace overspill::ops
