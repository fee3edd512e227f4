#include "execution/costs.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace overspill::execution {

double task_flops(const graph::Program& program, const graph::Instance& instance) {
  return program.nodes[instance.node].flops_per_sample * static_cast<double>(instance.samples);
}

std::string signature(const graph::Program& program, const graph::Instance& instance) {
  const graph::Node& node = program.nodes[instance.node];
  std::string text = fmt::format("{} {}", node.name, task_flops(program, instance));
  for (const auto* slots : {&node.reads, &node.writes, &node.updates}) {
    for (const graph::SlotId id : *slots) {
      const graph::Slot& slot = program.slots[id];
      text += fmt::format(" {}x{}", slot.tiled ? instance.samples : 1, slot.bytes());
    }
  }
  return text;
}

bool assign_costs(graph::TiledProgram& tiled, const graph::Program& program,
                  const Machine& machine) {
  constexpr graph::Index kCacheSpeedUp = 3;  // Gathered rows mostly come from a cache.
  bool all_measured = true;
  for (std::size_t id = 0; id < tiled.instances.size(); ++id) {
    scheduler::Task& task = tiled.graph.tasks[id];
    if (!machine.measured.empty()) {
      const auto found = machine.measured.find(signature(program, tiled.instances[id]));
      if (found != machine.measured.end()) {
        task.seconds = found->second;
        continue;
      }
    }
    all_measured = false;
    const graph::Instance& instance = tiled.instances[id];
    std::size_t bytes =
        program.nodes[instance.node].gathered_bytes_per_sample * instance.samples / kCacheSpeedUp;
    for (const auto value : task.operands()) bytes += tiled.graph.values[value].bytes;
    for (const auto value : task.updates) bytes += tiled.graph.values[value].bytes;
    task.seconds =
        machine.launch_seconds + std::max(task_flops(program, instance) / machine.flops_per_second,
                                          static_cast<double>(bytes) / machine.bytes_per_second);
  }
  return all_measured;
}

}  // namespace overspill::execution
