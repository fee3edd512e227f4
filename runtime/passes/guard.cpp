#include <algorithm>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

bool updates_statistics(const ir::Node& node) { return node.op == "norm_running_update"; }

/// Where the step itself reads a norm's running statistics, it must see their updates in order. So
/// it works on copies of them. Returns the copy of each.
std::map<ValueId, ValueId> copy_statistics_in_use(Graph& graph,
                                                  const std::vector<ir::Node>& nodes) {
  std::set<ValueId> in_use;
  for (const ir::Node& node : nodes) in_use.insert(node.inputs.begin(), node.inputs.end());
  const auto is_in_use = [&](ValueId id) { return in_use.contains(id); };
  std::map<ValueId, ValueId> copies;
  Builder b(graph);
  for (bool has_grown = true; std::exchange(has_grown, false);) {  // Norms may share one statistic.
    for (const ir::Node& node : nodes) {
      if (!updates_statistics(node) || std::ranges::none_of(node.updates, is_in_use)) continue;
      b.layer = node.layer;
      for (const ValueId id : node.updates) {
        has_grown = in_use.insert(id).second || has_grown;
        if (!copies.contains(id)) copies[id] = b.add("copy", {id}, {}, {graph.type(id)});
      }
    }
  }
  return copies;
}

/// The loss that a node makes, or kAbsent.
ValueId loss_of(const Graph& graph, const ir::Node& node) {
  const bool makes_it =
      !node.outputs.empty() && graph.values[node.outputs.back()].role == ir::Role::loss;
  return makes_it ? node.outputs.back() : kAbsent;
}

}  // namespace

Graph guard_state(Graph graph) {
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  const std::map<ValueId, ValueId> copies = copy_statistics_in_use(graph, nodes);
  const auto follow = [&](Values& values) {
    for (ValueId& id : values) id = copies.contains(id) ? copies.at(id) : id;
  };
  std::vector<ir::Node> waiting;
  std::vector<ir::Node> last;
  ValueId loss = kAbsent;
  ValueId verdict = kAbsent;
  for (ir::Node& node : nodes) {
    if (updates_statistics(node)) {
      waiting.push_back(node);
      if (!copies.contains(node.updates[0])) continue;
      follow(node.updates);
    }
    follow(node.inputs);
    if (node.op == "write_buffer") {
      last.push_back(std::move(node));
      continue;
    }
    if (node.op == "clip_factor" && node.outputs.size() > 1) {
      verdict = node.outputs[1];
      if (loss != kAbsent) node.inputs.push_back(loss);
    }
    if (const ValueId guard = verdict != kAbsent ? verdict : loss;
        node.op == "update" && guard != kAbsent) {
      node.inputs.resize(2, kAbsent);
      node.inputs.push_back(guard);
    }
    if (loss == kAbsent) loss = loss_of(graph, node);
    const bool is_past_loss = loss != kAbsent || node.op == "yield";
    graph.nodes.push_back(std::move(node));
    if (!is_past_loss) continue;
    for (ir::Node& update : std::exchange(waiting, {})) {
      if (loss != kAbsent) update.inputs.push_back(loss);
      graph.nodes.push_back(std::move(update));
    }
  }
  for (ir::Node& write : last) {
    if (loss != kAbsent) write.inputs.push_back(loss);
    graph.nodes.push_back(std::move(write));
  }
  return graph;
}

}  // namespace overspill::passes
