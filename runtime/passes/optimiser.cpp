#include <algorithm>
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
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  std::vector<ir::Gradient> gradients = std::exchange(graph.gradients, {});
  std::map<ValueId, std::size_t> last_uses;
  std::map<ValueId, std::string> layers;  // Of the first use.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId id : nodes[i].operands()) {
      last_uses[id] = i;
      layers.try_emplace(id, nodes[i].layer);
    }
  }
  Builder b(graph);
  b.is_forward = false;
  std::size_t copied = 0;
  const auto copy_until = [&](std::size_t end) {
    for (; copied < end; ++copied) graph.nodes.push_back(std::move(nodes[copied]));
  };
  const ir::Type number{{1}, ir::Element::f32, ir::Scope::batch};
  ValueId squares = kAbsent;
  for (const ir::Gradient& gradient : gradients) {
    copy_until(std::max(last_uses[gradient.of], last_uses[gradient.value]) + 1);
    b.layer = layers[gradient.of];
    if (!options.clip_gradient_norm) {
      add_update(b, gradient, kAbsent, options);
    } else if (squares == kAbsent) {
      squares = b.add("gradient_norm", {gradient.value}, {}, {number});
    } else {
      b.add_update("gradient_norm", {gradient.value}, {}, {squares});
    }
  }
  copy_until(nodes.size());
  if (squares == kAbsent) return graph;
  const ValueId factor =
      b.add("clip_factor", {squares}, {{"limit", options.clip_gradient_norm.value()}}, {number});
  // The latest gradients are the likeliest to be on the device still.
  for (; !gradients.empty(); gradients.pop_back()) {
    b.layer = layers[gradients.back().of];
    add_update(b, gradients.back(), factor, options);
  }
  return graph;
}

}  // namespace overspill::passes
