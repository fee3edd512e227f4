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
    builder.layer = node.layer;
    const ValueId replacement = rule({graph, node}, builder);
    if (replacement == kAbsent) {
      graph.nodes.push_back(std::move(node));
    } else {
      replacements[node.outputs.front()] = replacement;
    }
  }
  follow(graph.output);
  return !replacements.empty();
}

Graph prune(Graph graph, bool is_final) {
  std::vector<bool> needed(graph.values.size());
  needed[graph.output] = true;
  for (const ir::Gradient& gradient : graph.gradients) needed[gradient.value] = true;
  const auto is_needed = [&](ValueId id) {
    return needed[id] || graph.values[id].role == ir::Role::loss;
  };
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  for (; !nodes.empty(); nodes.pop_back()) {
    ir::Node& node = nodes.back();
    const bool will_update = node.op == "batch_norm" && NodeView(graph, node).flag("measured");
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
