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

Index squares_workspace(const NodeView& n, Index /*samples*/) {
  const Index columns = square_columns(n);
  return columns * kFloatBytes +
         std::max(columns_workspace(n.type(0).elements() / columns, columns),
                  columns_workspace(columns, 1));
}

/// Starts the sum, or adds to the one that it updates.
void run_gradient_norm(const Launch& k) {
  const Index columns = square_columns(k);
  const bool adds = !k.node.updates.empty();
  float* scratch = k.scratch() + columns;
  k(kernels::SumColumns{
      k.x(0), k.scratch(), {k.type(0).elements() / columns, columns, scratch}, false, true});
  k(kernels::SumColumns{k.scratch(), adds ? k.updated(0) : k.y(), {columns, 1, scratch}, adds});
}

void run_clip_factor(const Launch& k) { k(kernels::ClipFactor{k.x(0), k.y(), k.real("limit")}); }

/// From each item's gradient, and perhaps a factor for them and the loss. It updates each item's
/// moments, and then its weight.
void run_update(const Launch& k) {
  const auto optimizer = static_cast<Optimizer>(k.choice("optimiser", {"sgd", "adam", "adamw"}));
  const std::size_t each = k.node.updates.size() / k.items();
  const float* factor = k.x(k.items());
  const float* loss = k.x(k.items() + 1);
  kernels::Many<kernels::SgdUpdate> sgd;
  kernels::Many<kernels::AdamUpdate> adam;
  for (std::size_t i = 0; i < k.items(); ++i) {
    const ParameterGroup& own =
        k.step.groups[std::min<std::size_t>(k.of_item("group", i), k.step.groups.size() - 1)];
    const Index count = k.type(i).elements();
    float* weight = k.updated((i + 1) * each - 1);
    float* moment = each > 1 ? k.updated(i * each) : nullptr;
    if (optimizer == Optimizer::sgd) {
      sgd.add({k.x(i), weight, moment, count, to_float(own.learning_rate), to_float(own.momentum),
               to_float(own.weight_decay), factor, own.nesterov, loss});
      continue;
    }
    const bool decoupled = optimizer == Optimizer::adamw;
    adam.add({k.x(i), weight, moment, k.updated(i * each + 1), count,
              to_float(own.learning_rate / (1 - std::pow(own.beta1, k.step.number))),
              to_float(std::sqrt(1 - std::pow(own.beta2, k.step.number))), to_float(1 - own.beta1),
              to_float(1 - own.beta2), to_float(own.epsilon),
              to_float(decoupled ? 0 : own.weight_decay),
              to_float(decoupled ? 1 - own.learning_rate * own.weight_decay : 1), factor, loss});
  }
  optimizer == Optimizer::sgd ? k(sgd) : k(adam);
}

}  // namespace

Operators update_ops() {
  return {{"gradient_norm", run_gradient_norm, squares_workspace},
          {"clip_factor", run_clip_factor},
          {"update", run_update}};
}

}  // namespace overspill::ops
