// The optimiser, and the clipping of gradients.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

float to_float(double value) { return static_cast<float>(value); }

/// Several gradients are first copied side by side, each padded with zeros to a multiple of this.
constexpr Index kPadding = kernels::kFanIn;

Index padded_elements(const Type& type) {
  return kernels::ceil_div(type.elements(), kPadding) * kPadding;
}

/// Of that copy. One gradient needs none.
Index joined_elements(const NodeView& n) {
  Index elements = 0;
  for (std::size_t i = 0; n.has(1) && n.has(i); ++i) elements += padded_elements(n.type(i));
  return elements;
}

/// The gradients as a matrix, whose squares are summed by column first.
kernels::Grid as_matrix(const NodeView& n) {
  const Index elements = n.has(1) ? joined_elements(n) : n.type(0).elements();
  const Index columns = std::gcd(elements, kernels::kFanIn);
  return {elements / columns, columns};
}

Index squares_workspace(const NodeView& n, Index /*samples*/) {
  const kernels::Grid all = as_matrix(n);
  return (joined_elements(n) + all.columns) * kFloatBytes +
         std::max(columns_workspace(all.rows, all.columns), columns_workspace(all.columns, 1));
}

const float* join_gradients(const Launch& k) {
  kernels::Many<kernels::SumRows> copies;
  Index end = 0;
  for (std::size_t i = 0; k.has(i); end += padded_elements(k.type(i++)))
    copies.add({k.x(i), k.scratch() + end, 1, 1, k.type(i).elements(), 1.0F, false});
  k(kernels::Fill{k.scratch(), end, 0});
  k(copies);
  return k.scratch();
}

/// Starts the sum of its inputs' squares, or adds to the one that it updates.
void run_gradient_norm(const Launch& k) {
  const kernels::Grid all = as_matrix(k);
  const bool adds = !k.node.updates.empty();
  float* by_column = k.scratch() + joined_elements(k);
  float* scratch = by_column + all.columns;
  k(kernels::SumColumns{k.has(1) ? join_gradients(k) : k.x(0),
                        by_column,
                        {all.rows, all.columns, scratch},
                        false,
                        true});
  k(kernels::SumColumns{by_column, adds ? k.updated(0) : k.y(), {all.columns, 1, scratch}, adds});
}

/// From the sum of squares. If the loss is scaled it also gives the verdict, and may read the loss.
void run_clip_factor(const Launch& k) {
  k(kernels::ClipFactor{k.x(0), k.y(), k.real("limit"), to_float(k.step.loss_scale), k.y(1),
                        k.x(1)});
}

/// From each item's gradient, and perhaps a factor for them and the loss or the verdict. It updates
/// each item's moments, and then its weight.
void run_update(const Launch& k) {
  const auto optimizer = static_cast<Optimizer>(k.choice("optimiser", {"sgd", "adam", "adamw"}));
  const std::size_t each = k.node.updates.size() / k.items();
  const float* factor = k.x(k.items());
  const float* loss = k.x(k.items() + 1);
  const Index number = k.step.number - k.step.skipped;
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
              to_float(own.learning_rate / (1 - std::pow(own.beta1, number))),
              to_float(std::sqrt(1 - std::pow(own.beta2, number))), to_float(1 - own.beta1),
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
