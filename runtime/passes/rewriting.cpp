#include <algorithm>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {

bool rewrite(Graph& graph, const Rule& rule) {
  std::map<ValueId, ValueId> replacements;
  const auto follow = [&](ValueId& id) {
    if (const auto found = replacements.find(id); found != replacements.end()) id = found->second;
  };
  Builder builder(graph);
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) follow(input);
    builder.act_for(node);
    const ValueId replacement = rule({graph, node}, builder);
    if (replacement == kAbsent) {
      graph.nodes.push_back(std::move(node));
    } else {
      replacements[node.outputs.front()] = replacement;
    }
  }
  follow(graph.output);
  for (ir::Output& output : graph.outputs) follow(output.value);
  return !replacements.empty();
}

void consume_gradients(Graph& graph,
                       const std::function<void(Builder&, const ir::Gradient&)>& add) {
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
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
  for (const ir::Gradient& gradient : std::exchange(graph.gradients, {})) {
    copy_until(std::max(last_uses[gradient.of], last_uses[gradient.value]) + 1);
    b.layer = layers[gradient.of];
    add(b, gradient);
  }
  copy_until(nodes.size());
}

Graph prune(Graph graph, bool is_final) {
  std::vector<bool> needed(graph.values.size());
  if (graph.output != kAbsent) needed[graph.output] = true;
  for (const ir::Output& output : graph.outputs) needed[output.value] = true;
  for (const ir::Gradient& gradient : graph.gradients) needed[gradient.value] = true;
  const auto is_needed = [&](ValueId id) {
    return needed[id] || graph.values[id].role == ir::Role::loss;
  };
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  for (; !nodes.empty(); nodes.pop_back()) {
    ir::Node& node = nodes.back();
    const bool will_update =
        node.op == "assign" || (node.op == "batch_norm" && NodeView(graph, node).flag("measured"));
    if (node.updates.empty() && !will_update &&
        std::none_of(node.outputs.begin(), node.outputs.end(), is_needed))
      continue;
    if (is_final && ops::operator_of(node).has_optional_mask && !needed[node.outputs.back()])
      node.outputs.resize(1);
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) needed[id] = true;
    }
    graph.nodes.push_back(std::move(node));
  }
  std::reverse(graph.nodes.begin(), graph.nodes.end());
  return graph;
}

}  // namespace overspill::passes
