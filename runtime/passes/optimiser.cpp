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

/// Sums the squares of all gradients. Small ones wait for others, to share their launches.
class SquareSum {
 public:
  explicit SquareSum(const Graph& graph) {
    constexpr Index kMostJoined = Index{1} << 18U;
    for (const ir::Gradient& gradient : graph.gradients)
      most_ = std::max(most_, graph.type(gradient.value).elements());
    most_ = std::min(most_ / 2, kMostJoined);  // So that the largest update stays the larger task.
  }

  void add(Builder& b, ValueId gradient) {
    const Index elements = b.type(gradient).elements();
    if (elements > most_ / 8) return add_node(b, {gradient});
    if (std::ssize(small_) == kernels::kMostTensors || small_elements_ + elements > most_)
      add_small(b);
    small_.push_back(gradient);
    small_elements_ += elements;
  }
  ValueId finish(Builder& b) {
    add_small(b);
    return sum_;
  }

 private:
  void add_small(Builder& b) {
    if (!small_.empty()) add_node(b, std::exchange(small_, {}));
    small_elements_ = 0;
  }
  void add_node(Builder& b, const Values& gradients) {
    if (sum_ != kAbsent) return b.add_update("gradient_norm", gradients, {}, {sum_});
    sum_ = b.add("gradient_norm", gradients, {}, {{{1}, ir::Element::f32, ir::Scope::batch}});
  }

  Index most_ = 0;
  Values small_;
  Index small_elements_ = 0;
  ValueId sum_ = kAbsent;
};

}  // namespace

int moment_count(const TrainerOptions& options) {
  if (options.evaluation_only) return 0;
  if (options.optimizer != Optimizer::sgd) return 2;
  return options.momentum > 0 ? 1 : 0;
}

Graph add_optimiser(Graph graph, const TrainerOptions& options) {
  const bool is_scaled = scales_loss(graph, options.precision);
  SquareSum squares(graph);
  std::vector<std::pair<ir::Gradient, std::string>> waiting;  // With their layers.
  consume_gradients(graph, [&](Builder& b, const ir::Gradient& gradient) {
    if (!options.clip_gradient_norm && !is_scaled) return add_update(b, gradient, kAbsent, options);
    waiting.emplace_back(gradient, b.layer);
    squares.add(b, gradient.value);
  });
  if (waiting.empty()) return graph;
  Builder b(graph);
  b.is_forward = false;
  b.layer = waiting.back().second;
  const ValueId sum = squares.finish(b);
  const Values made =
      b.add_all("clip_factor", {sum}, {{"limit", options.clip_gradient_norm.value_or(INFINITY)}},
                ops::Types(is_scaled ? 2 : 1, b.type(sum)));
  if (is_scaled) graph.values[made[1]].role = ir::Role::verdict;
  // The latest gradients are the likeliest to be on the device still.
  for (; !waiting.empty(); waiting.pop_back()) {
    b.layer = waiting.back().second;
    add_update(b, waiting.back().first, made[0], options);
  }
  return graph;
}

}  // namespace overspill::passes
