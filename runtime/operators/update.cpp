#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/trees.hpp"
#include "operators/common.hpp"

namespace overspill::graph {
namespace {

float narrow(double value) { return static_cast<float>(value); }

}  // namespace

SlotId emit_squares(Tape& tape, SlotId gradient, std::optional<SlotId> total) {
  using kernels::kFanIn;
  const Index columns = std::gcd(tape.elements(gradient), kFanIn);
  const Index rows = tape.elements(gradient) / columns;
  const Index parts = kernels::ceil_div(rows, kFanIn) * columns;
  const SlotId sum = total ? *total : tape.shared(1);
  Node node{.name = "gradient norm", .reads = {gradient}};
  (total ? node.updates : node.writes) = {sum};
  node.workspace = [=](Index) { return kernels::parts_floats(parts, 1) * kernels::kFloatBytes; };
  node.run = [=](const Binding& b) {
    b.launch(kernels::SumSquares{b[gradient], b.scratch(), rows, kFanIn, columns});
    kernels::sum_all_rows(b.launcher,
                          {b.scratch(), b[sum], parts, parts, 1, 1.0F, total.has_value()},
                          b.scratch() + parts);
  };
  tape.emit(std::move(node));
  return sum;
}

SlotId emit_clip_factor(Tape& tape, SlotId squares, double limit) {
  const SlotId factor = tape.shared(1);
  tape.emit({.name = "clip gradients",
             .reads = {squares},
             .writes = {factor},
             .run = [=](const Binding& b) {
               b.launch(kernels::ClipFactor{b[squares], b[factor], narrow(limit)});
             }});
  return factor;
}

void emit_update(Tape& tape, Optimizer optimizer, std::size_t group, SlotId weight, SlotId gradient,
                 const std::vector<SlotId>& moments, std::optional<SlotId> factor) {
  const Index count = tape.elements(weight);
  const auto run = [=](const Binding& b) {
    const ParameterGroup& own = b.step.groups[std::min(group, b.step.groups.size() - 1)];
    const float* scale = operators::address_or_null(b, factor);
    if (optimizer == Optimizer::sgd) {
      b.launch(kernels::SgdUpdate{b[gradient], b[weight], moments.empty() ? nullptr : b[moments[0]],
                                  count, narrow(own.learning_rate), narrow(own.momentum),
                                  narrow(own.weight_decay), scale, own.nesterov});
      return;
    }
    const bool decoupled = optimizer == Optimizer::adamw;
    b.launch(kernels::AdamUpdate{
        b[gradient], b[weight], b[moments[0]], b[moments[1]], count,
        narrow(own.learning_rate / (1 - std::pow(own.beta1, b.step.number))),
        narrow(std::sqrt(1 - std::pow(own.beta2, b.step.number))), narrow(1 - own.beta1),
        narrow(1 - own.beta2), narrow(own.epsilon), narrow(decoupled ? 0 : own.weight_decay),
        narrow(decoupled ? 1 - own.learning_rate * own.weight_decay : 1), scale});
  };
  Node node{.name = "update",
            .reads = operators::present({gradient, factor}),
            .updates = moments,
            .run = run};
  node.updates.push_back(weight);
  tape.emit(std::move(node));
}

}  // namespace overspill::graph
