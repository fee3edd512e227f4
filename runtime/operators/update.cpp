#include <cmath>
#include <numeric>

#include "kernels/trees.hpp"
#include "operators/common.hpp"

namespace overspill::graph {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;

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

void emit_update(Tape& tape, Optimizer optimizer, SlotId weight, SlotId gradient,
                 const std::vector<SlotId>& moments, std::optional<SlotId> factor) {
  const Index count = tape.elements(weight);
  const auto run = [=](const Binding& b) {
    const StepInputs& step = b.step;
    const float* scale = operators::address_or_null(b, factor);
    if (optimizer == Optimizer::sgd) {
      b.launch(kernels::SgdUpdate{b[gradient], b[weight], moments.empty() ? nullptr : b[moments[0]],
                                  count, narrow(step.learning_rate), narrow(step.momentum),
                                  narrow(step.weight_decay), scale});
      return;
    }
    const bool decoupled = optimizer == Optimizer::adamw;
    b.launch(kernels::AdamUpdate{
        b[gradient], b[weight], b[moments[0]], b[moments[1]], count,
        narrow(step.learning_rate / (1 - std::pow(kBeta1, step.number))),
        narrow(std::sqrt(1 - std::pow(kBeta2, step.number))), narrow(1 - kBeta1),
        narrow(1 - kBeta2), narrow(kEpsilon), narrow(decoupled ? 0 : step.weight_decay),
        narrow(decoupled ? 1 - step.learning_rate * step.weight_decay : 1), scale});
  };
  Node node{.name = "update",
            .reads = operators::present({gradient, factor}),
            .updates = moments,
            .run = run};
  node.updates.push_back(weight);
  tape.emit(std::move(node));
}

}  // namespace overspill::graph
