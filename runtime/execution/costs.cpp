#include "execution/costs.hpp"

#include <algorithm>

namespace overspill::execution {

Machine reference_machine(bool cuda) {
  if (cuda) return {"an RTX 2080, estimated", 7e12, 380e9, 10e-6, {12e9, 10e-6}};
  return {"two CPU cores, estimated", 130e9, 30e9, 20e-6, {6e9, 20e-6}};
}

double task_flops(const graph::Program& program, const graph::Instance& instance) {
  return program.nodes[instance.node].flops_per_sample * static_cast<double>(instance.samples);
}

void assign_costs(graph::TiledProgram& tiled, const graph::Program& program,
                  const Machine& machine) {
  for (std::size_t id = 0; id < tiled.instances.size(); ++id) {
    scheduler::Task& task = tiled.graph.tasks[id];
    std::size_t bytes = 0;
    for (const auto value : task.operands()) bytes += tiled.graph.values[value].bytes;
    for (const auto value : task.updates) bytes += tiled.graph.values[value].bytes;
    task.seconds = machine.launch_seconds +
                   std::max(task_flops(program, tiled.instances[id]) / machine.flops_per_second,
                            static_cast<double>(bytes) / machine.bytes_per_second);
  }
}

}  // namespace overspill::execution
