#include <cmath>

#include "operators/common.hpp"

namespace overspill::graph {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;

float narrow(double value) { return static_cast<float>(value); }

}  // namespace

void emit_update(Tape& tape, Optimizer optimizer, SlotId weight, SlotId gradient,
                 const std::vector<SlotId>& moments) {
  const Index count = tape.elements(weight);
  const auto run = [=](const Binding& b) {
    const StepInputs& step = b.step;
    if (optimizer == Optimizer::sgd) {
      b.launch(kernels::SgdUpdate{b[gradient], b[weight], moments.empty() ? nullptr : b[moments[0]],
                                  count, narrow(step.learning_rate), narrow(step.momentum),
                                  narrow(step.weight_decay)});
      return;
    }
    const bool decoupled = optimizer == Optimizer::adamw;
    b.launch(kernels::AdamUpdate{
        b[gradient], b[weight], b[moments[0]], b[moments[1]], count,
        narrow(step.learning_rate / (1 - std::pow(kBeta1, step.number))),
        narrow(std::sqrt(1 - std::pow(kBeta2, step.number))), narrow(1 - kBeta1),
        narrow(1 - kBeta2), narrow(kEpsilon), narrow(decoupled ? 0 : step.weight_decay),
        narrow(decoupled ? 1 - step.learning_rate * step.weight_decay : 1)});
  };
  Node node{.name = "update", .reads = {gradient}, .updates = moments, .run = run};
  node.updates.push_back(weight);
  tape.emit(std::move(node));
}

}  // namespace overspill::graph
