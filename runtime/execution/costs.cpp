#include "execution/costs.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace overspill::execution {
namespace {

ops::Cost cost_of(const ops::NodeView& n) {
  const auto cost = ops::operator_of(n.node).cost;
  return cost != nullptr ? cost(n) : ops::Cost();
}

double roofline(const Machine& machine, double flops, double bytes, bool is_narrow_product) {
  const auto at = [&](double rate, double moved) {
    return machine.launch_seconds + std::max(flops / rate, moved / machine.bytes_per_second);
  };
  if (!is_narrow_product) return at(machine.flops_per_second, bytes);
  if (machine.narrow_flops_per_second > 0) return at(machine.narrow_flops_per_second, bytes);
  // Each of its three operands is copied to floats or from them.
  return at(machine.flops_per_second, 2 * bytes) +
         3 * (machine.launch_seconds + bytes / machine.bytes_per_second);
}

}  // namespace

double task_flops(const passes::Program& program, const passes::Instance& instance) {
  return cost_of(instance.in(program)).flops * static_cast<double>(instance.samples);
}

std::string signature(const passes::Program& program, const passes::Instance& instance) {
  const ir::Node& node = instance.in(program).node;
  std::string text = fmt::format("{} {}", node.op, task_flops(program, instance));
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* choice = std::get_if<std::string>(&attribute)) text += " " + *choice;
  }
  for (const ir::ValueId id : node.operands()) {
    const ir::Type& type = program.graph->type(id);
    text += fmt::format(" {}x{}", type.is_per_sample() ? instance.samples : 1, type.bytes());
    if (type.is_narrow()) text += ir::kStorageNames.at(static_cast<int>(type.storage));
  }
  return text;
}

bool assign_costs(passes::TiledProgram& tiled, const passes::Program& program,
                  const Machine& machine) {
  constexpr ir::Index kCacheSpeedUp = 3;  // Gathered rows mostly come from a cache.
  std::vector<ops::Cost> costs;
  for (const ir::Node& node : program.graph->nodes)
    costs.push_back(cost_of({*program.graph, node}));
  bool all_measured = true;
  for (std::size_t id = 0; id < tiled.instances.size(); ++id) {
    scheduler::Task& task = tiled.graph.tasks[id];
    const passes::Instance& instance = tiled.instances[id];
    if (task.collective) {
      task.collective->seconds = machine.fabric.seconds(*task.collective);
      continue;
    }
    if (!machine.measured.empty()) {
      const auto found = machine.measured.find(signature(program, instance));
      if (found != machine.measured.end()) {
        task.seconds = found->second;
        continue;
      }
    }
    all_measured = false;
    const ops::Cost& cost = costs[instance.node];
    std::size_t bytes = cost.gathered_bytes * instance.samples / kCacheSpeedUp;
    for (const auto value : task.operands()) bytes += tiled.graph.values[value].bytes;
    for (const auto value : task.updates) bytes += tiled.graph.values[value].bytes;
    if (ops::copies_between_slabs(instance.in(program).node))  // It reads only what it writes.
      bytes = 2 * tiled.graph.values[task.writes[0]].bytes;
    const bool is_narrow_product = cost.is_product && instance.in(program).type(0).is_narrow();
    task.seconds = roofline(machine, cost.flops * static_cast<double>(instance.samples),
                            static_cast<double>(bytes), is_narrow_product);
  }
  return all_measured;
}

}  // namespace overspill::execution
