#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

void add_update(Builder& b, const ir::Gradient& gradient, ValueId factor,
                const TrainerOptions& options) {
  ir::Value value = b.graph.values[gradient.of];
  Values updates;
  for (int moment = 0; moment < moment_count(options); ++moment) {
    value.role = moment == 0 ? ir::Role::first_moment : ir::Role::second_moment;
    updates.push_back(b.graph.add(value, b.layer));
  }
  updates.push_back(gradient.of);
  Values inputs{gradient.value};
  if (factor != kAbsent) inputs.push_back(factor);
  const char* name = options.optimizer == Optimizer::sgd    ? "sgd"
                     : options.optimizer == Optimizer::adam ? "adam"
                                                            : "adamw";
  b.add_update(
      "update", inputs,
      {{"optimiser", name}, {"group", static_cast<Index>(b.graph.parameters[value.index].group)}},
      updates);
}

}  // namespace

int moment_count(const TrainerOptions& options) {
  if (options.evaluation_only) return 0;
  if (options.optimizer != Optimizer::sgd) return 2;
  return options.momentum > 0 ? 1 : 0;
}

Graph add_optimiser(Graph graph, const TrainerOptions& options) {
  const ir::Type number{{1}, ir::Element::f32, ir::Scope::batch};
  ValueId squares = kAbsent;
  std::vector<std::pair<ir::Gradient, std::string>> waiting;  // With their layers.
  consume_gradients(graph, [&](Builder& b, const ir::Gradient& gradient) {
    if (!options.clip_gradient_norm) return add_update(b, gradient, kAbsent, options);
    waiting.emplace_back(gradient, b.layer);
    if (squares == kAbsent) {
      squares = b.add("gradient_norm", {gradient.value}, {}, {number});
    } else {
      b.add_update("gradient_norm", {gradient.value}, {}, {squares});
    }
  });
  if (waiting.empty()) return graph;
  Builder b(graph);
  b.is_forward = false;
  b.layer = waiting.back().second;
  const ValueId factor =
      b.add("clip_factor", {squares}, {{"limit", options.clip_gradient_norm.value()}}, {number});
  // The latest gradients are the likeliest to be on the device still.
  for (; !waiting.empty(); waiting.pop_back()) {
    b.layer = waiting.back().second;
    add_update(b, waiting.back().first, factor, options);
  }
  return graph;
}

}  // namespace overspill::passes
