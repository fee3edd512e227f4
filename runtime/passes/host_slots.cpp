#include <map>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {

Graph give_host_slots(Graph graph) {
  std::map<ValueId, ValueId> in_slots;
  Builder b(graph);
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    if (!ops::is_host_task(node)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    b.act_for(node);
    b.is_forward = node.is_forward;
    for (ValueId& id : node.inputs) {
      const auto [slot, is_new] = in_slots.try_emplace(id, id);
      if (is_new) {
        if (graph.values[id].role != ir::Role::temporary)
          slot->second = b.add("copy", {id}, {}, {graph.type(id)});
        graph.values[slot->second].role = ir::Role::handed;
      }
      id = slot->second;
    }
    std::vector<ir::Node> afterwards;
    for (ValueId& id : node.outputs) {
      const ValueId own = id;
      if (graph.values[own].role != ir::Role::temporary) {
        id = graph.add({graph.type(own)}, node.layer);
        afterwards.push_back({"copy", {}, {id}, {own}, {}, node.layer, node.is_forward});
      }
      graph.values[id].role = ir::Role::returned;
      in_slots[own] = id;
    }
    graph.nodes.push_back(std::move(node));
    graph.nodes.insert(graph.nodes.end(), afterwards.begin(), afterwards.end());
  }
  return graph;
}

}  // namespace overspill::passes
